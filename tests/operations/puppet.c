// An endpoint that does as its standard input says, and never polls between two orders.
//
//   puppet PORT PEER_HOST PEER_PORT
//
// An order is a line "VERB NUMBER NUMBER", and is answered with an empty line:
//   send|recv|any SIZE TAG   post a send, a receive from the peer, or one from anybody
//   write|read SIZE 0        post an access to the peer's memory
//   wait COUNT 0             poll for that many completions
//   exit 0 0                 leave the endpoint open, which the end of the input closes
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

enum { kKey = 1, kPatienceMs = 60000 };

static char memory[4 << 20];
static struct fi_info* hints;
static struct fi_info* info;
static struct fid_fabric* fabric;
static struct fid_domain* domain;
static struct fid_av* av;
static struct fid_cq* cq;
static struct fid_ep* ep;
static struct fid_mr* mr;
static fi_addr_t peer;

static void check(ssize_t result, const char* what) {
  if (result >= 0) return;
  fprintf(stderr, "puppet: %s: %s\n", what, fi_strerror((int)-result));
  exit(1);
}

static void open_endpoint(const char* port) {
  hints = fi_allocinfo();
  hints->caps = FI_TAGGED | FI_DIRECTED_RECV | FI_RMA;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->fabric_attr->prov_name = strdup("weft");
  struct fi_av_attr table = {.type = FI_AV_TABLE};
  struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC};
  check(fi_getinfo(FI_VERSION(1, 17), NULL, port, FI_SOURCE, hints, &info), "fi_getinfo");
  check(fi_fabric(info->fabric_attr, &fabric, NULL), "fi_fabric");
  check(fi_domain(fabric, info, &domain, NULL), "fi_domain");
  check(fi_av_open(domain, &table, &av, NULL), "fi_av_open");
  check(fi_cq_open(domain, &queue, &cq, NULL), "fi_cq_open");
  check(fi_endpoint(domain, info, &ep, NULL), "fi_endpoint");
  check(fi_ep_bind(ep, &av->fid, 0), "fi_ep_bind");
  check(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  check(fi_enable(ep), "fi_enable");
  check(fi_mr_reg(domain, memory, sizeof memory, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, kKey, 0, &mr,
                  NULL),
        "fi_mr_reg");
}

static ssize_t obey(const char* verb, size_t size, uint64_t tag) {
  if (strcmp(verb, "send") == 0) return fi_tsend(ep, memory, size, NULL, peer, tag, NULL);
  if (strcmp(verb, "recv") == 0) return fi_trecv(ep, memory, size, NULL, peer, tag, 0, NULL);
  if (strcmp(verb, "any") == 0)
    return fi_trecv(ep, memory, size, NULL, FI_ADDR_UNSPEC, tag, 0, NULL);
  if (strcmp(verb, "write") == 0) return fi_write(ep, memory, size, NULL, peer, 0, kKey, NULL);
  if (strcmp(verb, "read") == 0) return fi_read(ep, memory, size, NULL, peer, 0, kKey, NULL);
  if (strcmp(verb, "exit") == 0) exit(0);
  if (strcmp(verb, "wait") != 0) return -FI_EINVAL;
  struct fi_cq_entry entry;
  for (; size != 0; --size) check(fi_cq_sread(cq, &entry, 1, NULL, kPatienceMs), "fi_cq_sread");
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const char* name = getenv("PUPPET_NAME");
  if (name != NULL) prctl(PR_SET_NAME, name);
  open_endpoint(argv[1]);
  check(fi_av_insertsvc(av, argv[2], argv[3], &peer, 0, NULL), "fi_av_insertsvc");

  char verb[8];
  size_t size = 0;
  size_t tag = 0;
  while (puts("") >= 0 && fflush(stdout) == 0 && scanf("%7s %zu %zu", verb, &size, &tag) == 3) {
    check(obey(verb, size, tag), verb);
  }
  struct fid* objects[] = {&ep->fid, &mr->fid, &cq->fid, &av->fid, &domain->fid, &fabric->fid};
  for (size_t i = 0; i < sizeof objects / sizeof objects[0]; ++i) {
    check(fi_close(objects[i]), "fi_close");
  }
  return 0;
}
