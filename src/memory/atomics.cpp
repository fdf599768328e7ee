#include "memory/atomics.hpp"

#include <pthread.h>
#include <rdma/fi_domain.h>

#include <array>
#include <cassert>
#include <cfloat>
#include <cstring>
#include <mutex>
#include <new>
#include <type_traits>

#include "base/bytes.hpp"

namespace weft::memory {
namespace {

template <class... Ops>
constexpr uint32_t set_of(Ops... ops) {
  return ((uint32_t{1} << ops) | ...);
}

constexpr uint32_t kComplexOps = set_of(FI_SUM, FI_PROD, FI_LOR, FI_LAND, FI_LXOR, FI_ATOMIC_READ,
                                        FI_ATOMIC_WRITE, FI_CSWAP, FI_CSWAP_NE);
constexpr uint32_t kRealOps =
    kComplexOps | set_of(FI_MIN, FI_MAX, FI_CSWAP_LE, FI_CSWAP_LT, FI_CSWAP_GE, FI_CSWAP_GT);
constexpr uint32_t kIntegerOps = kRealOps | set_of(FI_BOR, FI_BAND, FI_BXOR, FI_MSWAP);
constexpr uint32_t kCompareOps =
    set_of(FI_CSWAP, FI_CSWAP_NE, FI_CSWAP_LE, FI_CSWAP_LT, FI_CSWAP_GE, FI_CSWAP_GT, FI_MSWAP);

// Only the x87 format has padding. Leaving it alone keeps our stack out of the target.
template <class Real>
void store_real(std::byte* to, Real value) {
  constexpr bool kPadded = std::is_same_v<Real, long double> && LDBL_MANT_DIG == 64;
  std::memcpy(to, &value, kPadded ? 10 : sizeof value);
}

template <class T, uint32_t Ops>
void store_value(std::byte* to, T value) {
  if constexpr (Ops == kComplexOps) {
    store_real(to, __real__ value);
    store_real(to + sizeof value / 2, __imag__ value);
  } else {
    store_real(to, value);
  }
}

// Applies `op` to the private copy of one element at `value`, and says whether to write it back.
// Sums and products are worked out in Wide, which for integers is unsigned so that they wrap.
template <class T, uint32_t Ops, class Wide>
[[gnu::always_inline]] inline bool combine(unsigned op, std::byte* value, const std::byte* operand,
                                           const std::byte* compare) {
  const T old = load<T>(value);
  const T given = load<T>(operand);
  const T other = compare == nullptr ? T{} : load<T>(compare);
  const auto replace_if = [&](bool condition) {
    if (condition) std::memcpy(value, operand, sizeof(T));
    return condition;
  };
  const auto assign = [&](T result) {
    store_value<T, Ops>(value, result);
    return true;
  };
  const auto assign_truth = [&](bool truth) { return assign(static_cast<T>(truth ? 1 : 0)); };

  if constexpr (Ops == kIntegerOps) {
    if (op == FI_BOR) return assign(old | given);
    if (op == FI_BAND) return assign(old & given);
    if (op == FI_BXOR) return assign(old ^ given);
    if (op == FI_MSWAP) return assign((given & other) | (old & ~other));
  }
  if constexpr (Ops != kComplexOps) {
    if (op == FI_MIN) return replace_if(given < old);
    if (op == FI_MAX) return replace_if(given > old);
    if (op == FI_CSWAP_LE) return replace_if(other <= old);
    if (op == FI_CSWAP_LT) return replace_if(other < old);
    if (op == FI_CSWAP_GE) return replace_if(other >= old);
    if (op == FI_CSWAP_GT) return replace_if(other > old);
  }
  if (op == FI_SUM) return assign(static_cast<T>(Wide(old) + Wide(given)));
  if (op == FI_PROD) return assign(static_cast<T>(Wide(old) * Wide(given)));
  if (op == FI_LOR) return assign_truth(old != T{} || given != T{});
  if (op == FI_LAND) return assign_truth(old != T{} && given != T{});
  if (op == FI_LXOR) return assign_truth((old != T{}) != (given != T{}));
  if (op == FI_CSWAP) return replace_if(other == old);
  if (op == FI_CSWAP_NE) return replace_if(other != old);
  return replace_if(op == FI_ATOMIC_WRITE);
}

// The operation is a constant in the first loop, so that the compiler can vectorize it.
template <class T, uint32_t Ops, class Wide>
void combine_all(unsigned op, std::byte* values, const std::byte* operands, size_t size) {
  if (op == FI_SUM) {
    for (size_t i = 0; i < size; i += sizeof(T))
      combine<T, Ops, Wide>(FI_SUM, values + i, operands + i, nullptr);
    return;
  }
  for (size_t i = 0; i < size; i += sizeof(T))
    combine<T, Ops, Wide>(op, values + i, operands + i, nullptr);
}

struct Datatype {
  size_t size;
  uint32_t ops;
  bool (*combine)(unsigned op, std::byte* value, const std::byte* operand,
                  const std::byte* compare);
  void (*combine_all)(unsigned op, std::byte* values, const std::byte* operands, size_t size);
};

template <class T, uint32_t Ops, class Wide = T>
constexpr Datatype kDatatype{sizeof(T), Ops, combine<T, Ops, Wide>, combine_all<T, Ops, Wide>};

// Indexed by fi_datatype.
constexpr std::array kDatatypes{
    kDatatype<int8_t, kIntegerOps, uint32_t>,
    kDatatype<uint8_t, kIntegerOps, uint32_t>,
    kDatatype<int16_t, kIntegerOps, uint32_t>,
    kDatatype<uint16_t, kIntegerOps, uint32_t>,
    kDatatype<int32_t, kIntegerOps, uint32_t>,
    kDatatype<uint32_t, kIntegerOps>,
    kDatatype<int64_t, kIntegerOps, uint64_t>,
    kDatatype<uint64_t, kIntegerOps>,
    kDatatype<float, kRealOps>,
    kDatatype<double, kRealOps>,
    kDatatype<_Complex float, kComplexOps>,
    kDatatype<_Complex double, kComplexOps>,
    kDatatype<long double, kRealOps>,
    kDatatype<_Complex long double, kComplexOps>,
    kDatatype<__int128_t, kIntegerOps, __uint128_t>,
    kDatatype<__uint128_t, kIntegerOps>,
};
static_assert(kDatatypes.size() == FI_UINT128 + 1);

// One element's part of a call. What the operation does not use is null.
struct Element {
  std::byte* target;
  const std::byte* operand;
  const std::byte* compare;
  std::byte* result;
};

template <class Word>
void apply_lock_free(const Datatype& type, unsigned op, const Element& element) {
  auto* word = reinterpret_cast<Word*>(element.target);
  Word old;
  if (op == FI_SUM && type.ops == kIntegerOps) {
    old = __atomic_fetch_add(word, load<Word>(element.operand), __ATOMIC_SEQ_CST);
  } else if (op == FI_ATOMIC_WRITE) {
    old = __atomic_exchange_n(word, load<Word>(element.operand), __ATOMIC_SEQ_CST);
  } else if (op == FI_ATOMIC_READ) {
    old = __atomic_load_n(word, __ATOMIC_SEQ_CST);
  } else {
    old = __atomic_load_n(word, __ATOMIC_SEQ_CST);
    for (;;) {
      Word next = old;
      auto* value = reinterpret_cast<std::byte*>(&next);
      if (!type.combine(op, value, element.operand, element.compare) ||
          __atomic_compare_exchange_n(word, &old, next, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
        break;
      }
    }
  }
  if (element.result != nullptr) store(element.result, old);
}

struct alignas(kCacheLine) Stripe {
  std::mutex mutex;
};
constinit std::array<Stripe, 64> stripes;

std::mutex& lock_for(const std::byte* target) {
  // A forked child must not inherit a lock that one of the parent's threads held.
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { new (&stripes) decltype(stripes); });
  return stripes[reinterpret_cast<uintptr_t>(target) / kCacheLine % stripes.size()].mutex;
}

void apply_locked(const Datatype& type, unsigned op, const Element& element) {
  std::array<std::byte, sizeof(_Complex long double)> old{};
  {
    const std::lock_guard lock(lock_for(element.target));
    std::memcpy(old.data(), element.target, type.size);
    auto next = old;
    if (op != FI_ATOMIC_READ && type.combine(op, next.data(), element.operand, element.compare)) {
      std::memcpy(element.target, next.data(), type.size);
    }
  }
  if (element.result != nullptr) std::memcpy(element.result, old.data(), type.size);
}

auto* method_for(size_t size, const std::byte* target) {
  if ((reinterpret_cast<uintptr_t>(target) & (size - 1)) != 0) return apply_locked;
  if (size == 8) return apply_lock_free<uint64_t>;
  if (size == 4) return apply_lock_free<uint32_t>;
  if (size == 2) return apply_lock_free<uint16_t>;
  if (size == 1) return apply_lock_free<uint8_t>;
  return apply_locked;
}

}  // namespace

size_t atomic_size(unsigned datatype) {
  return datatype < kDatatypes.size() ? kDatatypes[datatype].size : 0;
}

bool atomic_valid(AtomicForm form, unsigned datatype, unsigned op) {
  if (datatype >= kDatatypes.size() || op > FI_MSWAP) return false;
  const uint32_t wanted = kDatatypes[datatype].ops & set_of(op);
  switch (form) {
    case AtomicForm::kPlain:
      return (wanted & ~kCompareOps & ~set_of(FI_ATOMIC_READ)) != 0;
    case AtomicForm::kFetch:
      return (wanted & ~kCompareOps) != 0;
    case AtomicForm::kCompare:
      return (wanted & kCompareOps) != 0;
  }
  return false;
}

void apply_atomic(unsigned datatype, unsigned op, std::byte* target, const std::byte* operand,
                  const std::byte* compare, std::byte* result, size_t count) {
  assert(atomic_valid(AtomicForm::kFetch, datatype, op) ||
         atomic_valid(AtomicForm::kCompare, datatype, op));
  const Datatype& type = kDatatypes[datatype];
  const bool compares = (set_of(op) & kCompareOps) != 0;
  const auto apply = method_for(type.size, target);
  for (size_t offset = 0; offset < count * type.size; offset += type.size) {
    apply(type, op,
          {.target = target + offset,
           .operand = op == FI_ATOMIC_READ ? nullptr : operand + offset,
           .compare = compares ? compare + offset : nullptr,
           .result = result == nullptr ? nullptr : result + offset});
  }
}

void apply_unshared(unsigned datatype, unsigned op, std::byte* target, const std::byte* operand,
                    const std::byte* compare, std::byte* result, size_t count) {
  if (compare != nullptr)
    return apply_atomic(datatype, op, target, operand, compare, result, count);
  const Datatype& type = kDatatypes[datatype];
  const size_t size = count * type.size;
  if (result != nullptr) std::memcpy(result, target, size);
  if (op == FI_ATOMIC_WRITE) {
    std::memcpy(target, operand, size);
  } else if (op != FI_ATOMIC_READ) {
    type.combine_all(op, target, operand, size);
  }
}

}  // namespace weft::memory
