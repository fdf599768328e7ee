// An endpoint that does as its standard input says, and never polls between two orders.
//
//   puppet PORT PEER_HOST PEER_PORT
//
// An order is a line "VERB NUMBER NUMBER", and is answered with an empty line:
//   send|recv|any SIZE TAG   post a send, a receive from the peer, or one from anybody
//   write|read SIZE 0        post an access to the peer's memory
//   wait COUNT 0             poll for that many completions
//   exit 0 0                 leave the endpoint open, which the end of the input closes
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sys/prctl.h>

#include <cstdio>
#include <cstdlib>

#include "ofi/objects.hpp"

namespace ofi = weft::ofi;

namespace {

constexpr uint64_t kKey = 1;
constexpr int kTimeoutMs = 60000;

char memory[4 << 20];

ssize_t obey(fid_ep* ep, fid_cq* cq, fi_addr_t peer, std::string_view verb, size_t size,
             uint64_t tag) {
  if (verb == "send") return fi_tsend(ep, memory, size, nullptr, peer, tag, nullptr);
  if (verb == "recv") return fi_trecv(ep, memory, size, nullptr, peer, tag, 0, nullptr);
  if (verb == "any") return fi_trecv(ep, memory, size, nullptr, FI_ADDR_UNSPEC, tag, 0, nullptr);
  if (verb == "write") return fi_write(ep, memory, size, nullptr, peer, 0, kKey, nullptr);
  if (verb == "read") return fi_read(ep, memory, size, nullptr, peer, 0, kKey, nullptr);
  if (verb == "exit") std::exit(0);
  if (verb != "wait") return -FI_EINVAL;
  fi_cq_entry entry;
  for (; size != 0; --size)
    ofi::check(fi_cq_sread(cq, &entry, 1, nullptr, kTimeoutMs), "fi_cq_sread");
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  if (const char* name = std::getenv("PUPPET_NAME")) prctl(PR_SET_NAME, name);
  const ofi::InfoPtr hints = ofi::make_hints("weft");
  hints->caps = FI_TAGGED | FI_DIRECTED_RECV | FI_RMA;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  ofi::Resources node(ofi::get_info(hints.get(), {nullptr, argv[1], FI_SOURCE}),
                      {.type = FI_AV_TABLE},
                      {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC});
  auto ep = node.open_endpoint();
  auto mr = ofi::open<fid_mr>("fi_mr_reg", {}, [&](auto out) {
    return fi_mr_reg(node.domain.get(), memory, sizeof memory, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                     kKey, 0, out, nullptr);
  });
  fi_addr_t peer = FI_ADDR_NOTAVAIL;
  ofi::check(fi_av_insertsvc(node.av.get(), argv[2], argv[3], &peer, 0, nullptr),
             "fi_av_insertsvc");

  char verb[8];
  size_t size = 0;
  size_t tag = 0;
  while (puts("") >= 0 && fflush(stdout) == 0 && scanf("%7s %zu %zu", verb, &size, &tag) == 3) {
    ofi::check(obey(ep.get(), node.cq.get(), peer, verb, size, tag), verb);
  }
  ofi::close_all(ep, mr, node.cq, node.av, node.domain, node.fabric);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "puppet: %s\n", error.what());
  return 1;
}
