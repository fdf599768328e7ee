// fi_atomic(3): every datatype and operation, every call form, and atomicity.
#include <algorithm>
#include <array>
#include <complex>
#include <numeric>

#include "behaviour/rig/fixture.hpp"
#include "behaviour/rig/thread_group.hpp"

namespace weft::behaviour {
namespace {

using Atomics = LinkFixture;
RUN_ON(every_link, Atomics);

enum class Kind { kInteger, kReal, kComplex };

// The cases use small whole numbers, which every type holds exactly.
struct Type {
  fi_datatype id;
  Kind kind;
  size_t size;
  void (*encode)(int value, void* to);
  bool (*holds)(const void* at, int value);
};

template <class T, class Part = T>
constexpr Type type_of(fi_datatype id, Kind kind) {
  return {id, kind, sizeof(T), [](int value, void* to) { new (to) T(static_cast<Part>(value)); },
          [](const void* at, int value) {
            return *static_cast<const T*>(at) == T(static_cast<Part>(value));
          }};
}

constexpr Type kTypes[] = {
    type_of<int8_t>(FI_INT8, Kind::kInteger),
    type_of<uint8_t>(FI_UINT8, Kind::kInteger),
    type_of<int16_t>(FI_INT16, Kind::kInteger),
    type_of<uint16_t>(FI_UINT16, Kind::kInteger),
    type_of<int32_t>(FI_INT32, Kind::kInteger),
    type_of<uint32_t>(FI_UINT32, Kind::kInteger),
    type_of<int64_t>(FI_INT64, Kind::kInteger),
    type_of<uint64_t>(FI_UINT64, Kind::kInteger),
    type_of<__int128_t>(FI_INT128, Kind::kInteger),
    type_of<__uint128_t>(FI_UINT128, Kind::kInteger),
    type_of<float>(FI_FLOAT, Kind::kReal),
    type_of<double>(FI_DOUBLE, Kind::kReal),
    type_of<long double>(FI_LONG_DOUBLE, Kind::kReal),
    type_of<std::complex<float>, float>(FI_FLOAT_COMPLEX, Kind::kComplex),
    type_of<std::complex<double>, double>(FI_DOUBLE_COMPLEX, Kind::kComplex),
    type_of<std::complex<long double>, long double>(FI_LONG_DOUBLE_COMPLEX, Kind::kComplex)};

struct Rule {
  fi_op op;
  Kind up_to;  // C has no bit operations on reals, and no order on complex numbers
  int (*apply)(int target, int operand, int compare);
};

constexpr Rule kRules[] = {
    {FI_MIN, Kind::kReal, [](int t, int o, int) { return std::min(t, o); }},
    {FI_MAX, Kind::kReal, [](int t, int o, int) { return std::max(t, o); }},
    {FI_SUM, Kind::kComplex, [](int t, int o, int) { return t + o; }},
    {FI_PROD, Kind::kComplex, [](int t, int o, int) { return t * o; }},
    {FI_LOR, Kind::kComplex, [](int t, int o, int) -> int { return t != 0 || o != 0; }},
    {FI_LAND, Kind::kComplex, [](int t, int o, int) -> int { return t != 0 && o != 0; }},
    {FI_BOR, Kind::kInteger, [](int t, int o, int) { return t | o; }},
    {FI_BAND, Kind::kInteger, [](int t, int o, int) { return t & o; }},
    {FI_LXOR, Kind::kComplex, [](int t, int o, int) -> int { return (t != 0) != (o != 0); }},
    {FI_BXOR, Kind::kInteger, [](int t, int o, int) { return t ^ o; }},
    {FI_ATOMIC_READ, Kind::kComplex, [](int t, int, int) { return t; }},
    {FI_ATOMIC_WRITE, Kind::kComplex, [](int, int o, int) { return o; }},
    {FI_CSWAP, Kind::kComplex, [](int t, int o, int c) { return c == t ? o : t; }},
    {FI_CSWAP_NE, Kind::kComplex, [](int t, int o, int c) { return c != t ? o : t; }},
    {FI_CSWAP_LE, Kind::kReal, [](int t, int o, int c) { return c <= t ? o : t; }},
    {FI_CSWAP_LT, Kind::kReal, [](int t, int o, int c) { return c < t ? o : t; }},
    {FI_CSWAP_GE, Kind::kReal, [](int t, int o, int c) { return c >= t ? o : t; }},
    {FI_CSWAP_GT, Kind::kReal, [](int t, int o, int c) { return c > t ? o : t; }},
    {FI_MSWAP, Kind::kInteger, [](int t, int o, int c) { return (o & c) | (t & ~c); }}};

constexpr size_t kElements = 5;
using Values = std::array<int, kElements>;

Buffer encoded(const Type& type, const Values& values) {
  alignas(16) char bytes[kElements * 32] = {};
  for (size_t i = 0; i < kElements; ++i) type.encode(values[i], bytes + i * type.size);
  const Buffer buffer = Buffer::blank(kElements * type.size);
  buffer.store(bytes);
  return buffer;
}

testing::AssertionResult holds(Buffer buffer, const Type& type, const Values& values) {
  alignas(16) char bytes[kElements * 32];
  buffer.load(bytes);
  for (size_t i = 0; i < kElements; ++i) {
    if (type.holds(bytes + i * type.size, values[i])) continue;
    return testing::AssertionFailure() << "element " << i << " is not " << values[i];
  }
  return testing::AssertionSuccess();
}

TEST_P(Atomics, EveryDefinedCombinationIsValidAndRightAndTheRestAreRefused) {
  open();
  constexpr Values kTarget{6, 0, 3, 5, 0};
  constexpr Values kOperand{3, 2, 0, 12, 0};
  constexpr Values kCompare{6, 1, 2, 9, 0};
  for (const Type& type : kTypes) {
    for (const Rule& rule : kRules) {
      for (const uint64_t family :
           {uint64_t{0}, uint64_t{FI_FETCH_ATOMIC}, uint64_t{FI_COMPARE_ATOMIC}}) {
        SCOPED_TRACE(testing::Message()
                     << "type " << type.id << ", op " << rule.op << ", family " << family);
        const bool defined = type.kind <= rule.up_to &&
                             (rule.op >= FI_CSWAP) == (family == FI_COMPARE_ATOMIC) &&
                             (rule.op != FI_ATOMIC_READ || family == FI_FETCH_ATOMIC);
        const auto valid = family == 0                 ? fi_atomicvalid
                           : family == FI_FETCH_ATOMIC ? fi_fetch_atomicvalid
                                                       : fi_compare_atomicvalid;
        size_t most = 0;
        fi_atomic_attr attributes{};
        ASSERT_EQ(valid(a->ep, type.id, rule.op, &most) == 0, defined);
        ASSERT_EQ(fi_query_atomic(a->domain, type.id, rule.op, &attributes, family) == 0, defined);

        const Buffer memory = encoded(type, kTarget);
        const Region region = b->expose(memory);
        Atomic what{rule.op, type.id, kElements, encoded(type, kOperand)};
        if (family == FI_COMPARE_ATOMIC) what.compare = encoded(type, kCompare);
        if (family != 0) what.result = Buffer::blank(memory.size());
        if (!defined) {
          const ssize_t result = a->try_atomic(what, to_b, region);
          ASSERT_TRUE(result < 0 && result != -FI_EAGAIN) << result;
          continue;
        }
        EXPECT_EQ((Words{attributes.count, attributes.size}), (Words{most, type.size}));
        a->atomic(what, to_b, region, {.flags = FI_DELIVERY_COMPLETE});
        a->sent();
        Values expected;
        for (size_t i = 0; i < kElements; ++i) {
          expected[i] = rule.apply(kTarget[i], kOperand[i], kCompare[i]);
        }
        ASSERT_TRUE(holds(memory, type, expected));
        ASSERT_TRUE(family == 0 || holds(what.result, type, kTarget));
      }
    }
  }
}

TEST_P(Atomics, EveryCallFormWorks) {
  open({.transmit_flags = FI_DELIVERY_COMPLETE});
  const Buffer memory = Buffer::of({100, 200, 300});
  const Region region = b->expose(memory);
  const uint64_t at = region.address;
  const uint64_t key = region.key;
  const Buffer operand = Buffer::of({1, 2, 3});
  const Buffer result = Buffer::blank(24);
  const auto split = [](Buffer whole, size_t leading) {
    return std::array<fi_ioc, 2>{
        {{whole.data(), leading}, {whole.from(8 * leading).data(), 3 - leading}}};
  };
  const auto operands = split(operand, 1);
  auto results = split(result, 2);
  fid_ep* ep = a->ep;
  void* const id = context(1);
  const auto completes = [&](uint64_t direction, const std::function<ssize_t()>& call) {
    post(call);
    const Completion done = a->sent();
    EXPECT_EQ(done.id, 1u);
    EXPECT_EQ(done.flags, FI_ATOMIC | direction);
  };

  completes(FI_WRITE, [&] {
    return fi_atomic(ep, operand.data(), 3, nullptr, to_b, at, key, FI_UINT64, FI_SUM, id);
  });
  completes(FI_WRITE, [&] {
    return fi_atomicv(ep, operands.data(), nullptr, 2, to_b, at, key, FI_UINT64, FI_SUM, id);
  });
  EXPECT_EQ(memory.words(), (Words{102, 204, 306}));
  const Buffer injected = Buffer::of({1, 2, 3});
  post([&] { return fi_inject_atomic(ep, injected.data(), 3, to_b, at, key, FI_UINT64, FI_SUM); });
  injected.wipe();

  completes(FI_READ, [&] {
    return fi_fetch_atomic(ep, operand.data(), 3, nullptr, result.data(), nullptr, to_b, at, key,
                           FI_UINT64, FI_SUM, id);
  });
  EXPECT_EQ(result.words(), (Words{103, 206, 309}));
  completes(FI_READ, [&] {
    return fi_fetch_atomicv(ep, operands.data(), nullptr, 2, results.data(), nullptr, 2, to_b, at,
                            key, FI_UINT64, FI_SUM, id);
  });
  EXPECT_EQ(result.words(), (Words{104, 208, 312}));
  completes(FI_READ, [&] {
    return fi_fetch_atomic(ep, nullptr, 3, nullptr, result.data(), nullptr, to_b, at, key,
                           FI_UINT64, FI_ATOMIC_READ, id);
  });
  EXPECT_EQ(result.words(), (Words{105, 210, 315}));

  const Buffer first_only = Buffer::of({105, 0, 0});
  completes(FI_READ, [&] {
    return fi_compare_atomic(ep, operand.data(), 3, nullptr, first_only.data(), nullptr,
                             result.data(), nullptr, to_b, at, key, FI_UINT64, FI_CSWAP, id);
  });
  const auto last_only = split(Buffer::of({0, 0, 315}), 2);
  completes(FI_READ, [&] {
    return fi_compare_atomicv(ep, operands.data(), nullptr, 2, last_only.data(), nullptr, 2,
                              results.data(), nullptr, 2, to_b, at, key, FI_UINT64, FI_CSWAP, id);
  });
  EXPECT_EQ(result.words(), (Words{1, 210, 315}));
  EXPECT_EQ(memory.words(), (Words{1, 210, 3}));
}

TEST_P(Atomics, OneOperationMaySpanSeveralRegionsAndCarryData) {
  open();
  const Buffer first = Buffer::of({10, 20});
  const Buffer second = Buffer::of({30, 40});
  const fi_rma_ioc targets[] = {{8, 1, b->expose(first).key}, {0, 2, b->expose(second).key}};
  const fi_ioc operand{Buffer::of({1, 2, 3}).data(), 3};
  const fi_msg_atomic message{&operand, nullptr,   1,      to_b,    targets,
                              2,        FI_UINT64, FI_SUM, nullptr, 77};
  post([&] { return fi_atomicmsg(a->ep, &message, FI_REMOTE_CQ_DATA); });
  const Completion notice = b->received();
  EXPECT_EQ(notice.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
  EXPECT_EQ(notice.data, 77u);
  EXPECT_EQ(first.words(), (Words{10, 21}));
  EXPECT_EQ(second.words(), (Words{32, 43}));
}

TEST_P(Atomics, TheAdvertisedCountWorksAndOneMoreIsRefused) {
  open();
  size_t most = 0;
  ASSERT_EQ(fi_compare_atomicvalid(a->ep, FI_UINT64, FI_CSWAP, &most), 0);
  const size_t size = 8 * (most + 1);
  const Buffer memory = Buffer::patterned(size, 1);
  const Region region = b->expose(memory);
  Atomic what{FI_CSWAP,
              FI_UINT64,
              most + 1,
              Buffer::patterned(size, 2),
              Buffer::patterned(size, 1),
              Buffer::blank(size)};
  const ssize_t result = a->try_atomic(what, to_b, region);
  EXPECT_TRUE(result < 0 && result != -FI_EAGAIN) << result;

  what.count = most;
  a->atomic(what, to_b, region);
  a->sent();
  EXPECT_TRUE(what.result.first(8 * most).has_pattern(1));
  EXPECT_TRUE(what.result.from(8 * most).is_blank());
  EXPECT_TRUE(memory.first(8 * most).has_pattern(2));
  EXPECT_TRUE(memory.from(8 * most).equals(what.compare.from(8 * most)));
}

TEST_P(Atomics, ApplyInTheOrderOfTheCalls) {
  open({.order =
            FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW});
  constexpr uint64_t kRounds = 500;
  const Region region = b->expose(Buffer::of({0}));
  const Buffer results = Buffer::blank(8 * kRounds);
  const Buffer one = Buffer::of({1});
  Words expected;
  for (uint64_t i = 0; i < kRounds; ++i) {
    a->atomic({.op = FI_ATOMIC_WRITE, .operand = Buffer::of({10 * i})}, to_b, region);
    a->atomic({.operand = one}, to_b, region);
    a->atomic({.op = FI_ATOMIC_READ, .result = results.from(8 * i)}, to_b, region);
    expected.push_back(10 * i + 1);
  }
  a->transmits->successes(3 * kRounds);
  EXPECT_EQ(results.words(), expected);
}

// Takes `tickets.size() / 8` numbers from a shared counter, several at a time.
void take_tickets(const Endpoint& from, fi_addr_t to, Remote counter, Buffer tickets) {
  constexpr size_t kWindow = 50;
  const Buffer one = Buffer::of({1});
  for (size_t i = 0; i < tickets.size() / 8; ++i) {
    from.atomic({.operand = one, .result = tickets.from(8 * i)}, to, counter);
    if (i % kWindow == kWindow - 1) from.transmits->successes(kWindow);
  }
}

using Contention = Fixture;

TEST_F(Contention, InitiatorsOnEveryLinkAndThroughSeveralEndpointsGetDistinctTickets) {
  constexpr size_t kThreads = 4;
  const size_t each = scaled(2000, 200'000);
  Node& target = add({.threading = FI_THREAD_SAFE});
  const Buffer counter = Buffer::of({0});
  const Region region = target.expose(counter);
  const Endpoint second = Endpoint::open(target, {});
  const Endpoint third = Endpoint::open(target, {});
  configure("LINKS", "shm");
  const Node& local = add();
  configure("LINKS", "udp");
  const Node& remote = add();

  const std::pair<const Endpoint*, const Endpoint*> routes[kThreads] = {
      {&local, &target}, {&remote, &target}, {&second, &second}, {&third, &third}};
  const Buffer tickets = Buffer::blank(8 * each * kThreads);
  {
    ThreadGroup threads;
    for (size_t i = 0; i < kThreads; ++i) {
      const Endpoint* from = routes[i].first;
      const fi_addr_t to = from->insert(routes[i].second->address());
      threads.start(
          [=] { take_tickets(*from, to, region, tickets.slice(8 * each * i, 8 * each)); });
    }
  }
  drive_queues();
  Words taken = tickets.words();
  std::sort(taken.begin(), taken.end());
  Words expected(each * kThreads);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(taken, expected);
  EXPECT_EQ(counter.words(), Words{each * kThreads});
}

}  // namespace
}  // namespace weft::behaviour
