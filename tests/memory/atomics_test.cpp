#include "memory/atomics.hpp"

#include <gtest/gtest.h>
#include <rdma/fi_domain.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <climits>
#include <cmath>
#include <thread>

#include "base/bytes.hpp"

namespace weft::memory {
namespace {

using Value = std::array<std::byte, 32>;

template <class T>
Value value_of(T number) {
  Value value{};
  store(value.data(), number);
  return value;
}

// A whole number in any datatype, with zero padding. Integers keep their low bytes.
Value encode(unsigned datatype, int number) {
  if (datatype == FI_FLOAT || datatype == FI_FLOAT_COMPLEX) return value_of<float>(float(number));
  if (datatype == FI_DOUBLE || datatype == FI_DOUBLE_COMPLEX) return value_of<double>(number);
  const bool extended = datatype == FI_LONG_DOUBLE || datatype == FI_LONG_DOUBLE_COMPLEX;
  Value value = extended ? value_of<long double>(number) : value_of<__int128_t>(number);
  const size_t significant = extended && __LDBL_MANT_DIG__ == 64 ? 10 : atomic_size(datatype);
  std::memset(value.data() + significant, 0, value.size() - significant);
  return value;
}

template <class T>
T outcome(unsigned datatype, unsigned op, T target, T operand, T compare = {}) {
  alignas(32) Value value = value_of(target);
  apply_atomic(datatype, op, value.data(), value_of(operand).data(), value_of(compare).data(),
               nullptr, 1);
  return load<T>(value.data());
}

// fi_atomic(3)'s definitions.
int expected(unsigned op, int addr, int buf, int compare) {
  const std::array<int, FI_MSWAP + 1> by_op{
      std::min(addr, buf),
      std::max(addr, buf),
      addr + buf,
      addr * buf,
      addr != 0 || buf != 0,
      addr != 0 && buf != 0,
      addr | buf,
      addr & buf,
      (addr != 0) != (buf != 0),
      addr ^ buf,
      addr,
      buf,
      compare == addr ? buf : addr,
      compare != addr ? buf : addr,
      compare <= addr ? buf : addr,
      compare < addr ? buf : addr,
      compare >= addr ? buf : addr,
      compare > addr ? buf : addr,
      (buf & compare) | (addr & ~compare),
  };
  return by_op.at(op);
}

// One call with an element for every triple of a few numbers, every buffer `offset` off alignment.
void check_call(unsigned datatype, unsigned op, size_t offset) {
  constexpr std::array kNumbers{0, 3, 6};
  constexpr size_t kCount = 27;
  struct alignas(32) Buffer {
    std::array<std::byte, (kCount + 1) * sizeof(Value)> bytes{};
  } target, operand, compare, result, wanted;
  const size_t size = atomic_size(datatype);
  for (size_t index = 0; index < kCount; ++index) {
    const auto put = [&](Buffer& buffer, int number) {
      std::memcpy(&buffer.bytes[offset + index * size], encode(datatype, number).data(), size);
    };
    put(target, kNumbers[index % 3]);
    put(operand, kNumbers[index / 3 % 3]);
    put(compare, kNumbers[index / 9]);
    put(wanted, expected(op, kNumbers[index % 3], kNumbers[index / 3 % 3], kNumbers[index / 9]));
  }
  const Buffer before = target;
  apply_atomic(datatype, op, &target.bytes[offset], &operand.bytes[offset], &compare.bytes[offset],
               &result.bytes[offset], kCount);
  EXPECT_TRUE(target.bytes == wanted.bytes && result.bytes == before.bytes)
      << "datatype " << datatype << ", op " << op << ", offset " << offset;
}

TEST(Atomics, EveryValidPairFollowsTheManPageAtAnyAlignment) {
  int pairs = 0;
  for (unsigned datatype = 0; datatype <= FI_UINT128; ++datatype) {
    for (unsigned op = 0; op <= FI_MSWAP; ++op) {
      if (!atomic_valid(op < FI_CSWAP ? AtomicForm::kFetch : AtomicForm::kCompare, datatype, op)) {
        continue;
      }
      ++pairs;
      for (const size_t offset : {0, 1, 4}) check_call(datatype, op, offset);
    }
  }
  EXPECT_EQ(pairs, 10 * 19 + 3 * 15 + 3 * 9);  // integers, reals and complex numbers
}

TEST(Atomics, RefusesWhatTheManPageDoesNotDefine) {
  EXPECT_TRUE(atomic_valid(AtomicForm::kPlain, FI_INT128, FI_BXOR));
  EXPECT_FALSE(atomic_valid(AtomicForm::kPlain, FI_INT32, FI_ATOMIC_READ));
  EXPECT_FALSE(atomic_valid(AtomicForm::kPlain, FI_INT32, FI_CSWAP));
  EXPECT_FALSE(atomic_valid(AtomicForm::kFetch, FI_INT32, FI_MSWAP));
  EXPECT_FALSE(atomic_valid(AtomicForm::kCompare, FI_INT32, FI_SUM));
  EXPECT_FALSE(atomic_valid(AtomicForm::kPlain, FI_DOUBLE, FI_BOR));
  EXPECT_FALSE(atomic_valid(AtomicForm::kPlain, FI_FLOAT_COMPLEX, FI_MIN));
  EXPECT_FALSE(atomic_valid(static_cast<AtomicForm>(3), FI_INT32, FI_SUM));
  for (const unsigned unknown : {19U, 32U, 256U, UINT_MAX}) {
    EXPECT_FALSE(atomic_valid(AtomicForm::kFetch, FI_INT32, unknown));
    EXPECT_FALSE(atomic_valid(AtomicForm::kFetch, unknown, FI_SUM));
    EXPECT_EQ(atomic_size(unknown), 0U);
  }
}

TEST(Atomics, IntegersWrapAndKeepTheirSign) {
  EXPECT_EQ(outcome<int32_t>(FI_INT32, FI_SUM, INT32_MAX, 1), INT32_MIN);
  EXPECT_EQ(outcome<int64_t>(FI_INT64, FI_PROD, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(outcome<uint16_t>(FI_UINT16, FI_PROD, 65535, 65535), 1);
  EXPECT_EQ(outcome<int8_t>(FI_INT8, FI_MIN, 1, -1), -1);
  EXPECT_EQ(outcome<uint8_t>(FI_UINT8, FI_MIN, 1, 255), 1);
  const auto largest = static_cast<__int128_t>(~__uint128_t{0} >> 1);
  EXPECT_TRUE(outcome<__int128_t>(FI_INT128, FI_SUM, largest, 1) == -largest - 1);
  EXPECT_TRUE(outcome<__int128_t>(FI_INT128, FI_MAX, -1, 1) == 1);
  EXPECT_TRUE(outcome<__int128_t>(FI_UINT128, FI_MAX, -1, 1) == -1);
}

TEST(Atomics, RealsAndComplexNumbersGoByValue) {
  EXPECT_EQ(outcome<double>(FI_DOUBLE, FI_CSWAP, -0.0, 5, 0.0), 5);
  EXPECT_TRUE(std::isnan(outcome<float>(FI_FLOAT, FI_CSWAP, NAN, 5, NAN)));
  using Pair = std::array<double, 2>;
  EXPECT_EQ(outcome<Pair>(FI_DOUBLE_COMPLEX, FI_PROD, {1, 2}, {3, 4}), (Pair{-5, 10}));
  EXPECT_EQ(outcome<Pair>(FI_DOUBLE_COMPLEX, FI_LAND, {0, 2}, {3, 0}), (Pair{1, 0}));
  EXPECT_EQ(outcome<Pair>(FI_DOUBLE_COMPLEX, FI_CSWAP, {1, 2}, {3, 4}, {1, 0}), (Pair{1, 2}));
}

TEST(Atomics, TheResultMayOverwriteTheOperand) {
  for (const unsigned datatype : {FI_UINT64, FI_DOUBLE, FI_UINT128}) {
    alignas(32) Value target = encode(datatype, 5);
    Value both = encode(datatype, 2);
    apply_atomic(datatype, FI_SUM, target.data(), both.data(), nullptr, both.data(), 1);
    EXPECT_TRUE(target == encode(datatype, 7) && both == encode(datatype, 5)) << datatype;
  }
}

TEST(Atomics, ReadWorksOnReadOnlyMemory) {
  void* page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(page, MAP_FAILED);
  for (unsigned datatype = 0; datatype <= FI_UINT128; ++datatype) {
    for (const size_t offset : {0, 1}) {
      Value result = encode(datatype, 1);
      apply_atomic(datatype, FI_ATOMIC_READ, static_cast<std::byte*>(page) + offset, nullptr,
                   nullptr, result.data(), 1);
      EXPECT_TRUE(result == Value{}) << datatype;
    }
  }
  munmap(page, 4096);
}

TEST(Atomics, ThreadsLoseNoUpdate) {
  constexpr int kRounds = 100'000;
  alignas(kCacheLine) std::array<std::byte, 2 * kCacheLine> memory{};
  std::atomic<uint64_t> shared_with_cpu = 0;
  const std::array<std::pair<unsigned, std::byte*>, 4> targets{{
      {FI_DOUBLE, &memory[0]},
      {FI_INT128, &memory[16]},
      {FI_UINT64, &memory[kCacheLine - 3]},
      {FI_UINT64, reinterpret_cast<std::byte*>(&shared_with_cpu)},
  }};
  const auto add = [&] {
    for (int round = 0; round < kRounds; ++round) {
      for (const auto& [datatype, target] : targets) {
        apply_atomic(datatype, FI_SUM, target, encode(datatype, 1).data(), nullptr, nullptr, 1);
      }
      ++shared_with_cpu;
    }
  };
  std::thread other(add);
  add();
  other.join();
  EXPECT_EQ(load<double>(targets[0].second), 2 * kRounds);
  EXPECT_EQ(load<int64_t>(targets[1].second), 2 * kRounds);
  EXPECT_EQ(load<int64_t>(targets[2].second), 2 * kRounds);
  EXPECT_EQ(shared_with_cpu, 4U * kRounds);
}

TEST(Atomics, AnUnsharedTargetGetsTheSameResults) {
  constexpr size_t kCount = 19;
  using Array = std::array<std::byte, kCount * sizeof(Value)>;
  for (unsigned datatype = FI_INT8; datatype <= FI_LONG_DOUBLE_COMPLEX; ++datatype) {
    const size_t size = atomic_size(datatype);
    alignas(32) Array start{};
    Array operands{};
    for (size_t i = 0; i < kCount; ++i) {
      std::memcpy(&start[i * size], encode(datatype, int(i % 5)).data(), size);
      std::memcpy(&operands[i * size], encode(datatype, int(i % 3)).data(), size);
    }
    for (unsigned op = FI_MIN; op <= FI_ATOMIC_WRITE; ++op) {
      if (!atomic_valid(AtomicForm::kFetch, datatype, op)) continue;
      alignas(32) Array shared = start;
      alignas(32) Array unshared = start;
      Array before{};
      apply_atomic(datatype, op, shared.data(), operands.data(), nullptr, nullptr, kCount);
      apply_unshared(datatype, op, unshared.data(), operands.data(), nullptr, before.data(),
                     kCount);
      EXPECT_TRUE(unshared == shared && before == start) << "datatype " << datatype << " op " << op;
    }
  }
}

}  // namespace
}  // namespace weft::memory
