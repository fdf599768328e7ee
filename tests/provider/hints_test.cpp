#include <rdma/fi_domain.h>

#include <array>

#include "base/error.hpp"
#include "provider/getinfo.hpp"
#include "provider/info/info.hpp"

namespace weft::test {
namespace {

constexpr uint64_t kContexts = FI_CONTEXT | FI_CONTEXT2;
constexpr uint64_t kReach = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr uint64_t kPrimary =
    FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_NAMED_RX_CTX;
constexpr uint64_t kAtomicOrders =
    FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
constexpr int kBasic = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
constexpr int kAnyMr = kBasic | FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_HMEM;

class Hints : public testing::Test {
  const ScopedVariable interface_{"FI_WEFT_IFACE", "lo"};
};

// What real programs ask for.
struct Consumer {
  const char* name;
  unsigned minor_version;
  uint64_t caps;
  uint64_t mode;
  int mr_mode;
  uint64_t order;
  uint64_t op_flags;
  fi_threading threading;
  fi_progress progress;
  fi_av_type av_type;
};

constexpr std::array kConsumers{
    Consumer{"Open MPI 4.1 mtl", 5, FI_TAGGED | FI_DIRECTED_RECV | kReach, kContexts, 0,
             FI_ORDER_SAS, FI_COMPLETION, FI_THREAD_DOMAIN, FI_PROGRESS_UNSPEC, FI_AV_MAP},
    Consumer{"Open MPI 5 mtl", 18, FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_HMEM | kReach,
             kContexts, FI_MR_ALLOCATED | FI_MR_HMEM, FI_ORDER_SAS, FI_COMPLETION, FI_THREAD_SAFE,
             FI_PROGRESS_UNSPEC, FI_AV_MAP},
    Consumer{"Open MPI 4.1 btl", 5, FI_RMA | FI_ATOMIC, kContexts, kBasic, 0, FI_DELIVERY_COMPLETE},
    Consumer{"Open MPI 5 btl", 18, FI_MSG | FI_RMA | FI_ATOMIC | FI_HMEM, kContexts,
             kBasic | FI_MR_ENDPOINT | FI_MR_HMEM, 0, FI_DELIVERY_COMPLETE | FI_COMPLETION,
             FI_THREAD_DOMAIN},
    Consumer{"MPICH", 20, kPrimary | FI_MULTI_RECV, kContexts | FI_ASYNC_IOV | FI_RX_CQ_DATA,
             FI_MR_ENDPOINT, FI_ORDER_SAS | kAtomicOrders, FI_COMPLETION | FI_DELIVERY_COMPLETE,
             FI_THREAD_COMPLETION, FI_PROGRESS_MANUAL, FI_AV_TABLE},
    Consumer{"NCCL sendrecv", 6, FI_MSG | FI_TAGGED | kReach, kContexts, kAnyMr, FI_ORDER_SAS, 0,
             FI_THREAD_SAFE},
    Consumer{"NCCL rdma", 20, FI_MSG | FI_RMA | kReach, kContexts, kAnyMr, 0, 0,
             FI_THREAD_COMPLETION},
    Consumer{"Mercury", 9, FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_SOURCE,
             FI_ASYNC_IOV | FI_CONTEXT, kAnyMr, 0, FI_INJECT_COMPLETE, FI_THREAD_SAFE},
    Consumer{"SOS", 5, FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_FENCE, 0, 0, 0, FI_DELIVERY_COMPLETE,
             FI_THREAD_DOMAIN, FI_PROGRESS_AUTO},
    Consumer{"NIXL", 18, FI_MSG | FI_RMA | kReach, FI_CONTEXT, kBasic | FI_MR_LOCAL, 0, 0,
             FI_THREAD_COMPLETION},
};

Query query_of(const Consumer& consumer) {
  Query query{.version = std::min<uint32_t>(FI_VERSION(1, consumer.minor_version), fi_version())};
  fi_info& hints = *query.hints;
  hints.caps = consumer.caps;
  hints.mode = consumer.mode;
  *hints.ep_attr = {.type = FI_EP_RDM, .mem_tag_format = 0x000f'0000'ffff'0000};
  *hints.tx_attr = {.op_flags = consumer.op_flags,
                    .msg_order = consumer.order,
                    .inject_size = sizeof(long double),
                    .iov_limit = 1};
  *hints.rx_attr = {.op_flags = consumer.op_flags & FI_COMPLETION,
                    .msg_order = consumer.order & FI_ORDER_SAS};
  *hints.domain_attr = {.name = strdup("lo"),
                        .threading = consumer.threading,
                        .control_progress = consumer.progress,
                        .data_progress = consumer.progress,
                        .resource_mgmt = FI_RM_ENABLED,
                        .av_type = consumer.av_type,
                        .mr_mode = consumer.mr_mode,
                        .mr_key_size = 2,
                        .cq_data_size = 4};
  return query;
}

TEST_F(Hints, EveryConsumerGetsWhatItAsksForAndOwesNothing) {
  for (const Consumer& consumer : kConsumers) {
    SCOPED_TRACE(consumer.name);
    const Query query = query_of(consumer);
    const Answer answer = ask(query);
    ASSERT_EQ(answer.status, 0) << answer.printed;
    const fi_info& info = *answer.info;
    const fi_domain_attr& domain = *info.domain_attr;
    EXPECT_EQ(info.next, nullptr);
    EXPECT_STREQ(info.fabric_attr->prov_name, "weft");
    EXPECT_EQ(info.caps & (consumer.caps | kPrimary), consumer.caps);
    EXPECT_EQ(info.mode | info.tx_attr->mode | info.rx_attr->mode | domain.mode, 0U);
    EXPECT_EQ(domain.mr_mode, 0);
    EXPECT_EQ(info.tx_attr->op_flags, consumer.op_flags);
    EXPECT_EQ(info.rx_attr->op_flags, query.hints->rx_attr->op_flags);
    EXPECT_EQ(info.tx_attr->msg_order & consumer.order, consumer.order);
    EXPECT_EQ(info.ep_attr->mem_tag_format, query.hints->ep_attr->mem_tag_format);
    EXPECT_EQ(domain.threading, consumer.threading ? consumer.threading : FI_THREAD_SAFE);
    EXPECT_EQ(domain.data_progress, consumer.progress ? consumer.progress : FI_PROGRESS_AUTO);
    EXPECT_EQ(domain.av_type, consumer.av_type);
    EXPECT_LE(info.src_addrlen, 56U);
    EXPECT_NO_THROW(provider::check_info(info, query.version));
  }
}

TEST_F(Hints, VersionZeroShowsEverythingAndAllOfItCanBeAskedFor) {
  const Answer all = ask({.hints = nullptr, .version = 0});
  ASSERT_EQ(all.status, 0) << all.printed;
  EXPECT_EQ(all.info->caps & kPrimary, kPrimary);
  EXPECT_EQ(all.info->domain_attr->mr_mode, 0);
  EXPECT_EQ(all.info->ep_attr->mem_tag_format >> 63, 1U);

  const Answer again = ask({.hints = Info(fi_dupinfo(all.info.get()))});
  ASSERT_EQ(again.status, 0) << again.printed;
  EXPECT_EQ(again.info->caps, all.info->caps);
  EXPECT_EQ(again.info->tx_attr->caps, all.info->tx_attr->caps);
  EXPECT_EQ(again.info->rx_attr->caps, all.info->rx_attr->caps);
}

TEST_F(Hints, ModifiersRestrictAndAbsentAttributesAskForNothing) {
  Query query{.hints = Info(static_cast<fi_info*>(calloc(1, sizeof(fi_info))))};
  query.hints->caps = FI_TAGGED | FI_SEND | FI_RMA;
  const Answer answer = ask(query);
  ASSERT_EQ(answer.status, 0) << answer.printed;
  const uint64_t both = FI_TAGGED | FI_RMA;
  EXPECT_EQ(answer.info->tx_attr->caps, both | FI_SEND | FI_READ | FI_WRITE | FI_FENCE);
  EXPECT_EQ(answer.info->rx_attr->caps, both | FI_REMOTE_READ | FI_REMOTE_WRITE);
  EXPECT_EQ(answer.info->caps, answer.info->tx_attr->caps | answer.info->rx_attr->caps | kReach);
}

TEST_F(Hints, OldRegistrationModesAreDemands) {
  struct Case {
    unsigned minor_version;
    int asked, granted;
  };
  for (const Case& one :
       {Case{0, FI_MR_UNSPEC, FI_MR_SCALABLE}, Case{4, FI_MR_BASIC, FI_MR_BASIC},
        Case{17, FI_MR_BASIC, FI_MR_BASIC}, Case{17, FI_MR_BASIC | FI_MR_LOCAL, FI_MR_BASIC},
        Case{17, FI_MR_SCALABLE, FI_MR_SCALABLE}, Case{17, ~0, 0}}) {
    const Query query{.version = FI_VERSION(1U, one.minor_version)};
    query.hints->mode = FI_LOCAL_MR;
    query.hints->domain_attr->mr_mode = one.asked;
    const Answer answer = ask(query);
    ASSERT_EQ(answer.status, 0) << answer.printed;
    EXPECT_EQ(answer.info->domain_attr->mr_mode, one.granted) << one.asked;
    EXPECT_EQ(answer.info->mode, 0U);
  }
}

TEST_F(Hints, KeysCountsAndHandlesCarryOver) {
  fid passive{.fclass = FI_CLASS_PEP};
  const Query query;
  fi_info& hints = *query.hints;
  hints.handle = &passive;
  hints.rx_attr->size = 5'000'000;
  hints.ep_attr->rx_ctx_cnt = 64;
  hints.ep_attr->auth_key = reinterpret_cast<uint8_t*>(strdup("endpoint"));
  hints.ep_attr->auth_key_size = 9;
  hints.domain_attr->auth_key = reinterpret_cast<uint8_t*>(strdup("domain"));
  hints.domain_attr->auth_key_size = 7;
  const Answer answer = ask(query);
  ASSERT_EQ(answer.status, 0) << answer.printed;
  const fi_info& info = *answer.info;
  EXPECT_EQ(info.handle, &passive);
  EXPECT_EQ(info.rx_attr->size, 5'000'000U);
  EXPECT_EQ(info.ep_attr->rx_ctx_cnt, 64U);
  EXPECT_EQ(info.ep_attr->auth_key_size, 9U);
  EXPECT_STREQ(reinterpret_cast<char*>(info.ep_attr->auth_key), "endpoint");
  EXPECT_STREQ(reinterpret_cast<char*>(info.domain_attr->auth_key), "domain");
}

struct Excess {
  void (*ask_for)(fi_info&);
  const char* reason;
};

// `field` set to `value`, and how the refusal goes on after "field: asked ".
#define EXCESS(field, value, rest)                                      \
  Excess {                                                              \
    [](fi_info& info) { info.field = (value); }, #field ": asked " rest \
  }

constexpr std::array kExcesses{
    EXCESS(caps, FI_MSG | FI_MULTICAST, "FI_MULTICAST (0x20), offered FI_MSG, FI_RMA"),
    EXCESS(caps, uint64_t{1} << 62, "0x4000000000000000, offered FI_MSG"),
    EXCESS(addr_format, FI_ADDR_STR, "FI_ADDR_STR, offered FI_SOCKADDR"),
    EXCESS(tx_attr->caps, FI_TRIGGER, "FI_TRIGGER"),
    EXCESS(tx_attr->op_flags, FI_COMMIT_COMPLETE, ""),
    EXCESS(tx_attr->msg_order, uint64_t{1} << 50, "0x4000000000000, offered FI_ORDER_RAR"),
    EXCESS(tx_attr->comp_order, FI_ORDER_STRICT, "FI_ORDER_RAR"),
    EXCESS(tx_attr->inject_size, 1 << 20, "1048576, offered at most"),
    EXCESS(tx_attr->size, 1 << 30, "1073741824, offered at most"),
    EXCESS(tx_attr->iov_limit, 99, "99, offered at most"),
    EXCESS(tx_attr->rma_iov_limit, 99, "99, offered at most"),
    EXCESS(rx_attr->caps, FI_SOURCE_ERR, "FI_SOURCE_ERR"),
    EXCESS(rx_attr->op_flags, FI_PEEK, "FI_PEEK"),
    EXCESS(rx_attr->msg_order, uint64_t{1} << 50, "0x4000000000000"),
    EXCESS(rx_attr->comp_order, FI_ORDER_DATA, ""),
    EXCESS(rx_attr->iov_limit, 99, "99, offered at most"),
    EXCESS(ep_attr->type, static_cast<fi_ep_type>(7), "Unknown, offered FI_EP_RDM"),
    EXCESS(ep_attr->protocol, FI_PROTO_SHM, "0x10, offered 0x80574654"),
    EXCESS(ep_attr->protocol_version, 99, "99, offered at most"),
    EXCESS(ep_attr->max_msg_size, SIZE_MAX, "18446744073709551615, offered at most"),
    EXCESS(ep_attr->max_order_raw_size, SIZE_MAX, ""),
    EXCESS(ep_attr->max_order_war_size, 1 << 20, "1048576, offered at most"),
    EXCESS(ep_attr->max_order_waw_size, SIZE_MAX, ""),
    EXCESS(ep_attr->tx_ctx_cnt, FI_SHARED_CONTEXT, "FI_SHARED_CONTEXT, offered no shared"),
    EXCESS(ep_attr->rx_ctx_cnt, 999, "999, offered at most"),
    EXCESS(ep_attr->auth_key_size, 257, "257, offered at most 256"),
    EXCESS(domain_attr->threading, static_cast<fi_threading>(7), "7, offered at most 5"),
    EXCESS(domain_attr->av_type, static_cast<fi_av_type>(3), "3, offered at most 2"),
    EXCESS(domain_attr->caps, FI_SHARED_AV, "FI_SHARED_AV"),
    EXCESS(domain_attr->mr_key_size, 16, "16, offered at most 8"),
    EXCESS(domain_attr->cq_data_size, 9, "9, offered at most 8"),
    EXCESS(domain_attr->max_ep_tx_ctx, 999, "999, offered at most"),
    EXCESS(domain_attr->max_ep_rx_ctx, 999, "999, offered at most"),
    EXCESS(domain_attr->max_ep_stx_ctx, 1, "1, offered at most 0"),
    EXCESS(domain_attr->max_ep_srx_ctx, 1, "1, offered at most 0"),
    EXCESS(domain_attr->mr_iov_limit, 99, "99, offered at most"),
    EXCESS(domain_attr->max_err_data, 9999, "9999, offered at most"),
    EXCESS(domain_attr->auth_key_size, 257, "257, offered at most 256"),
};

TEST_F(Hints, EachExcessIsRefusedByNameHereAndWhenOpening) {
  for (const Excess& excess : kExcesses) {
    std::string reason = excess.reason;
    if (const size_t arrow = reason.find("->"); arrow != std::string::npos) {
      reason.replace(arrow, 2, ".");
    }
    const Query query;
    excess.ask_for(*query.hints);
    expect_refusal(query, reason);
    try {
      provider::check_info(*query.hints, query.version);
      ADD_FAILURE() << "accepted " << reason;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), FI_EINVAL);
      EXPECT_NE(std::string(error.what()).find(reason), std::string::npos) << error.what();
    }
  }
}

TEST_F(Hints, UtilityProvidersAndForeignObjectsAreRefused) {
  EXPECT_EQ(ask({.flags = uint64_t{1} << 59}).status, -FI_ENODATA);

  fi_ops foreign_ops{.size = sizeof(fi_ops)};
  fid_fabric fabric{.fid = {.fclass = FI_CLASS_FABRIC, .ops = &foreign_ops}};
  fid_domain domain{.fid = {.fclass = FI_CLASS_DOMAIN, .ops = &foreign_ops}};
  const Query query;
  query.hints->domain_attr->domain = &domain;
  expect_refusal(query, "domain_attr.domain: asked another provider's open object");
  query.hints->fabric_attr->fabric = &fabric;
  expect_refusal(query, "fabric_attr.fabric: asked another provider's open object");
}

TEST_F(Hints, ABadVariableIsPrintedOnceAndRefuses) {
  {
    const ScopedVariable links("FI_WEFT_LINKS", "pigeon");
    const std::string line = "\nweft: FI_WEFT_LINKS='pigeon' is not valid: expected a list of shm";
    const Answer first = ask({});
    EXPECT_EQ(first.status, -FI_ENODATA);
    EXPECT_NE(("\n" + first.printed).find(line), std::string::npos) << first.printed;
    const Answer second = ask({});
    EXPECT_EQ(second.status, -FI_ENODATA);
    EXPECT_EQ(("\n" + second.printed).find(line), std::string::npos) << second.printed;
  }
  const ScopedVariable interface("FI_WEFT_IFACE", "nothing9");
  const Answer answer = ask({});
  EXPECT_EQ(answer.status, -FI_ENODATA);
  EXPECT_TRUE(answer.says("weft: FI_WEFT_IFACE names 'nothing9'")) << answer.printed;

  const Answer listed = ask({.flags = FI_PROV_ATTR_ONLY | FI_NUMERICHOST});
  ASSERT_EQ(listed.status, 0);
  EXPECT_STREQ(listed.info->fabric_attr->prov_name, "weft");
}

TEST_F(Hints, EveryVariableIsKnownToLibfabric) {
  fi_param* parameters = nullptr;
  int count = 0;
  ASSERT_EQ(fi_getparams(&parameters, &count), 0);
  std::string names;
  for (int index = 0; index < count; ++index) names.append(parameters[index].name).append(" ");
  fi_freeparams(parameters);
  for (const Setting& setting : setting_table()) {
    EXPECT_NE(names.find("FI_WEFT_" + std::string(setting.name) + " "), std::string::npos)
        << setting.name;
  }
}

}  // namespace
}  // namespace weft::test
