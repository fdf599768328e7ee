// Registration, recognition, staging and options.
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "device/fixture.hpp"
#include "memory/device/copy_stream.hpp"
#include "memory/staging.hpp"

namespace weft::behaviour {
namespace {

using device::Kind;

using Registering = DeviceFixture;
RUN_ON_EVERY_RUNTIME(Registering);

TEST_P(Registering, ChecksWhatItIsTold) {
  Node& node = add();
  const fi_hmem_iface iface = GetParam().iface;
  const Allocated there(gpu(), Kind::kDevice, 8 * kKiB);
  const Allocated pinned(gpu(), Kind::kHost, 8 * kKiB);
  char plain[8];
  EXPECT_EQ(try_register(node, there.from(5), iface, FI_HMEM_DEVICE_ONLY), 0);
  EXPECT_EQ(try_register(node, pinned, iface, FI_HMEM_HOST_ALLOC), 0);
  EXPECT_EQ(try_register(node, there, iface, 0, 1), 0) << "the device comes from the pointer";

  EXPECT_EQ(try_register(node, {plain, sizeof plain}, iface), -FI_EINVAL);
  EXPECT_EQ(try_register(node, there, iface, FI_HMEM_HOST_ALLOC), -FI_EINVAL);
  EXPECT_EQ(try_register(node, pinned, iface, FI_HMEM_DEVICE_ONLY), -FI_EINVAL);
  EXPECT_EQ(try_register(node, there.slice(1, there.size()), iface), -FI_EINVAL);
  EXPECT_EQ(try_register(node, there.slice(1, there.size()), FI_HMEM_SYSTEM), -FI_EINVAL);
  EXPECT_EQ(try_register(node, there, FI_HMEM_NEURON), -FI_EOPNOTSUPP);
  EXPECT_EQ(try_register(node, there, iface, 0, 2), iface == FI_HMEM_ROCR ? 0 : -FI_ENODEV);
  const Brand& other = kBrands[iface == FI_HMEM_CUDA ? 1 : 0];
  select_memory((StandIn(other.word), other.word));
  EXPECT_EQ(try_register(node, there, other.iface), -FI_EINVAL);

  select_memory("");
  EXPECT_EQ(try_register(add(), there, iface), -FI_EOPNOTSUPP) << "without FI_HMEM";
}

TEST_P(Registering, ABufferCannotRunIntoTheNextAllocation) {
  open();
  constexpr size_t kSize = 28 * kKiB;  // no other case leaves a gap of this size
  driver.refuse(standin::kGap, 1);
  const Allocated first(gpu(), Kind::kDevice, kSize);
  const Allocated second(gpu(), Kind::kDevice, kSize);
  ASSERT_EQ(static_cast<char*>(first.data()) + kSize, second.data());
  EXPECT_EQ(try_register(*a, {first.data(), kSize + 1}, GetParam().iface), -FI_EINVAL);
  EXPECT_EQ(a->try_send({first.data(), 2 * kSize}, to_b), -FI_EINVAL);
}

TEST_P(Registering, WhatTheDriverCannotPlaceIsNotTakenForHostMemory) {
  open();
  const Buffer there = Buffer::blank(8);
  uint64_t here = 0;
  driver.refuse(GetParam().query);
  EXPECT_EQ(a->try_send(there, to_b), -FI_EIO);
  EXPECT_EQ(try_register(*a, {&here, sizeof here}, FI_HMEM_SYSTEM), 0);
  driver.refuse(GetParam().query, 0);
  if (GetParam().iface == FI_HMEM_ROCR) {
    driver.refuse(standin::kOwner);
    EXPECT_EQ(a->try_send(there, to_b), -FI_ENODEV);
    driver.refuse(standin::kOwner, 0);
  }
}

TEST_P(Registering, ADescriptorSavesAskingTheDriver) {
  open();
  const Buffer message = Buffer::patterned(8 * kKiB);
  const Buffer room = Buffer::blank(8 * kKiB);
  void* sent = fi_mr_desc(a->expose(message).mr);
  void* received = fi_mr_desc(b->expose(room).mr);
  const size_t queries = driver.count(GetParam().query);
  post(
      [&] { return fi_recv(b->ep, room.from(8).data(), 5000, received, FI_ADDR_UNSPEC, nullptr); });
  post([&] { return fi_send(a->ep, message.data(), 5000, sent, to_b, nullptr); });
  a->sent();
  b->received();
  EXPECT_EQ(driver.count(GetParam().query), queries);
  EXPECT_TRUE(room.slice(8, 5000).has_pattern());
}

TEST_P(Registering, ADmabufNeedsNoAddress) {
  open({.mr_mode = FI_MR_VIRT_ADDR});
  constexpr size_t kOffset = 4 * kKiB + 8;
  for (const bool mappable : {true, false}) {
    for (const bool addressed : {true, false}) {
      SCOPED_TRACE(testing::Message() << "mappable " << mappable << ", addressed " << addressed);
      driver.refuse(standin::kMappableDmabuf, mappable ? 0 : 1);
      const Allocated whole(gpu(), Kind::kDevice, kMiB);
      whole.wipe();
      const Buffer part = whole.slice(kOffset, 600 * kKiB);
      device::Dmabuf dmabuf = gpu().export_dmabuf(whole.data(), whole.size());
      Region region;
      const int result = register_dmabuf(
          *b, {dmabuf.fd.get(), kOffset, part.size(), addressed ? whole.data() : nullptr}, region);
      dmabuf.fd.reset();
      if (!mappable && !addressed && GetParam().iface == FI_HMEM_CUDA) {
        EXPECT_EQ(result, -FI_EOPNOTSUPP);
        continue;
      }
      ASSERT_EQ(result, 0);
      EXPECT_EQ(driver.open_imports(), mappable || addressed ? 0U : 1U);

      a->write(Buffer::patterned(part.size()), to_b, region);
      a->sent();
      EXPECT_TRUE(part.has_pattern());
      EXPECT_TRUE(whole.first(kOffset).is_blank());
      const Buffer before = Buffer::blank(8);
      a->atomic({.operand = Buffer::of({0}), .result = before}, to_b, region);
      a->sent();
      EXPECT_TRUE(before.has_pattern());

      // As a local buffer it goes by its descriptor, and by the same address.
      const Buffer room = Buffer::blank(part.size());
      const auto send = [&](size_t size) {
        return fi_tsend(b->ep, context(region.address), size, fi_mr_desc(region.mr), to_a, 0,
                        nullptr);
      };
      a->receive(room);
      post([&] { return send(part.size()); });
      b->sent();
      a->received();
      EXPECT_TRUE(room.has_pattern());
      EXPECT_EQ(send(part.size() + 1), -FI_EINVAL);

      ASSERT_EQ(b->close(&region.mr->fid), 0);
      EXPECT_EQ(driver.open_imports(), 0U);
    }
  }
}

TEST_P(Registering, ARangeMayEndWithItsDmabuf) {
  Node& node = add({.version = FI_VERSION(1, 9)});
  const Allocated there(gpu(), Kind::kDevice, 8 * kKiB);
  const device::Dmabuf dmabuf = gpu().export_dmabuf(there.data(), there.size());
  Region region;
  EXPECT_EQ(register_dmabuf(node, {dmabuf.fd.get(), 8, 8 * kKiB - 8, there.data()}, region), 0);
}

TEST_P(Registering, RefusesFaultyDmabufs) {
  Node& node = add({.version = FI_VERSION(1, 9)});
  // A small allocation need not start a page, and a dmabuf may hold more than was asked for.
  const Allocated whole(gpu(), Kind::kDevice, 20 * kKiB);
  const size_t to_next_page = -reinterpret_cast<uintptr_t>(whole.data()) % (4 * kKiB);
  const Buffer there = whole.slice(to_next_page + 512, 8 * kKiB);
  device::Dmabuf dmabuf = gpu().export_dmabuf(there.data(), there.size());
  const int fd = dmabuf.fd.get();
  const auto size = static_cast<size_t>(lseek(fd, 0, SEEK_END));
  void* base = static_cast<std::byte*>(there.data()) - dmabuf.offset;
  const Descriptor file = Descriptor::open([] { return memfd_create("file", MFD_CLOEXEC); });
  ASSERT_EQ(ftruncate(file.get(), 8 * kKiB), 0);
  Region region;
  EXPECT_EQ(register_dmabuf(node, {fd, dmabuf.offset, there.size(), base}, region), 0);
  EXPECT_EQ(register_dmabuf(node, {fd, 8, size - 7}, region), -FI_EINVAL);
  EXPECT_EQ(register_dmabuf(node, {fd, UINT64_MAX, 2}, region), -FI_EINVAL);
  EXPECT_EQ(register_dmabuf(node, {file.get(), 0, 8}, region), -FI_EINVAL);
  EXPECT_EQ(register_dmabuf(node, {-1, 0, 8}, region), -FI_EBADF);
  dmabuf.fd.reset();
  EXPECT_EQ(register_dmabuf(node, {fd, 0, 8}, region), -FI_EBADF);
}

using Staged = DeviceFixture;
RUN_ON_EVERY_RUNTIME(Staged);

TEST_P(Staged, BetweenAllKindsOfMemory) {
  open();
  for (const size_t size : kTypicalSizes) {
    std::vector<std::byte> plain(size);
    const Allocated pinned(gpu(), Kind::kHost, size);
    const Allocated shared(gpu(), Kind::kShared, size);
    const Buffer kinds[] = {{plain.data(), size}, pinned, shared, Buffer::blank(size)};
    for (const Buffer& source : kinds) {
      for (const Buffer& sink : kinds) {
        if (&source == &sink) continue;
        source.fill(size);
        sink.wipe();
        b->receive(sink);
        a->send(source, to_b);
        a->sent();
        b->received();
        EXPECT_TRUE(sink.has_pattern(size)) << &source - kinds << " to " << &sink - kinds;
      }
    }
    // One message from all four.
    iovec quarters[4];
    for (size_t i = 0; i < 4; ++i) {
      kinds[i].fill(1);
      quarters[i] = kinds[i].slice(i * (size / 4), size / 4).segment();
    }
    const Buffer room = Buffer::blank(size / 4 * 4);
    b->receive(room);
    post([&] { return fi_tsendv(a->ep, quarters, nullptr, 4, to_b, 0, nullptr); });
    a->sent();
    b->received();
    EXPECT_TRUE(room.has_pattern(1));
  }
}

TEST_P(Staged, InLongCopiesThatOverlapWithTheLink) {
  configure("LINKS", "udp");
  open();
  std::vector<std::byte> plain(4 * kMiB);
  const Buffer here(plain.data(), plain.size());
  const Buffer there = Buffer::patterned(plain.size());
  for (const auto& [source, sink] : {std::pair(there, here), std::pair(here, there)}) {
    sink.wipe();
    const size_t copies = driver.count(GetParam().start_copy);
    driver.most_copies_at_once();
    b->receive(sink);
    a->send(source, to_b);
    a->sent();
    b->received();
    // A reordered frame starts another copy, but a copy for each frame would make at least 64.
    EXPECT_LT(driver.count(GetParam().start_copy) - copies, 60U);
    EXPECT_GE(driver.most_copies_at_once(), 2U);
    EXPECT_TRUE(sink.has_pattern());
  }
}

TEST_P(Staged, IntoSegmentsThatAreNeighbouringAllocations) {
  open();
  constexpr size_t kSize = 36 * kKiB;  // no other case leaves a gap of this size
  driver.refuse(standin::kGap, 1);
  const Allocated first(gpu(), Kind::kDevice, kSize);
  const Allocated second(gpu(), Kind::kDevice, kSize);
  ASSERT_EQ(static_cast<char*>(first.data()) + kSize, second.data());
  const iovec both[] = {first.segment(), second.segment()};
  const Buffer message = Buffer::patterned(2 * kSize);
  post([&] { return fi_trecvv(b->ep, both, nullptr, 2, FI_ADDR_UNSPEC, 0, 0, nullptr); });
  a->send(message, to_b);
  b->received();
  EXPECT_TRUE(first.equals(message.first(kSize)));
  EXPECT_TRUE(second.equals(message.from(kSize)));
}

TEST_P(Staged, WithBoundedPinnedMemory) {
  constexpr size_t kCount = 100;
  const Allocated there(gpu(), Kind::kDevice, 16 * kCount);
  std::byte* tagged = gpu().tag_pointer(there.data());
  std::array<std::byte, 16 * kCount> pattern;
  Buffer(pattern.data(), pattern.size()).fill(0);
  const iovec whole{tagged, there.size()};
  std::vector<memory::Staging> transfers(kCount);
  for (const size_t half : {0, 8}) {
    for (size_t i = 0; i < kCount; ++i) {
      transfers[i].scatter({&whole, 1}, 16 * i + half, {&pattern[16 * i + half], 8});
    }
  }
  EXPECT_FALSE(device::CopyStream::try_acquire(gpu()));
  for (memory::Staging& transfer : transfers) transfer.flush();
  EXPECT_TRUE(device::CopyStream::try_acquire(gpu()));
  EXPECT_TRUE(there.has_pattern());
}

TEST_P(Staged, AFailedCopyIsReportedAndLosesNoOperation) {
  open();
  flush();
  std::vector<std::byte> plain(kMiB);
  const Buffer here(plain.data(), plain.size());
  const Buffer there = Buffer::blank(kMiB);
  const std::string call = GetParam().start_copy;

  driver.refuse(GetParam().start_copy, 1);
  EXPECT_EQ(a->try_send(there.first(8), to_b), -FI_EIO);
  EXPECT_EQ(a->try_send(there.slice(1, kMiB), to_b), -FI_EINVAL) << "past the allocation's end";

  for (const bool expected : {true, false}) {
    driver.refuse(GetParam().start_copy, 1);
    if (expected) b->receive(there);
    a->send(here.first(8), to_b);
    a->sent();
    if (!expected) b->await_message({});
    if (!expected) b->receive(there);
    EXPECT_TRUE(b->receives->failure().mentions(call));
  }

  // The last copy of a payload fails on the device, after it was accepted.
  driver.refuse(standin::kCopyEnds, 1);
  b->receive(there);
  a->send(here.first(100 * kKiB), to_b, {.flags = FI_DELIVERY_COMPLETE});
  EXPECT_TRUE(b->receives->failure().mentions("failed"));
  a->transmits->failure();

  for (const size_t size : {8 * kKiB, kMiB}) {
    ASSERT_TRUE(reports_loss(*a, to_b, *b));
    driver.refuse(GetParam().start_copy, 1);
    a->write(there.first(size), to_b, b->expose(here));
    EXPECT_TRUE(a->transmits->failure().mentions(call));
  }
  EXPECT_TRUE(reports_loss(*a, to_b, *b));
  EXPECT_TRUE(delivers(*a, to_b, *b, kMiB));
}

using HmemOptions = Fixture;

TEST_F(HmemOptions, HintsOfHmemAloneMatchAndAnUnconnectedEndpointIsEnabled) {
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}) {
    const Info info = find_info({.type = type, .capabilities = FI_HMEM, .order = 0});
    ASSERT_TRUE(info);
    EXPECT_EQ(info->caps & (FI_HMEM | FI_MSG), FI_HMEM | FI_MSG);
    EXPECT_NE(info->tx_attr->caps & info->rx_attr->caps & FI_HMEM, 0U);
  }
  EXPECT_EQ(find_info({})->caps & FI_HMEM, 0U);

  Domain domain({.type = FI_EP_MSG, .capabilities = FI_HMEM});
  fi_eq_attr attributes{};
  fid_eq* events = nullptr;
  fid_ep* ep = nullptr;
  ASSERT_EQ(fi_eq_open(domain.fabric, &attributes, &events, nullptr), 0);
  domain.own(&events->fid);
  ASSERT_EQ(fi_endpoint(domain.domain, domain.info.get(), &ep, nullptr), 0);
  domain.own(&ep->fid);
  ASSERT_EQ(fi_ep_bind(ep, &events->fid, 0), 0);
  ASSERT_EQ(fi_ep_bind(ep, &domain.open_queue()->cq->fid, FI_TRANSMIT | FI_RECV), 0);
  EXPECT_EQ(fi_enable(ep), 0);
}

TEST_F(HmemOptions, OptionsAreHonouredOrRefused) {
  constexpr int kCudaApiPermitted = 10;
  const Node& node = add({.capabilities = FI_MSG | FI_HMEM, .enabled = false});
  const auto set = [&](int name, auto value) {
    return fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, name, &value, sizeof value);
  };
  const auto peer_to_peer = [&] {
    int mode = -1;
    size_t size = sizeof mode;
    fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, &size);
    return mode;
  };
  EXPECT_EQ(set(kCudaApiPermitted, true), 0);
  EXPECT_EQ(set(kCudaApiPermitted, false), -FI_EOPNOTSUPP);
  EXPECT_EQ(peer_to_peer(), FI_HMEM_P2P_ENABLED);
  EXPECT_EQ(set(FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_REQUIRED}), -FI_EOPNOTSUPP);
  EXPECT_EQ(set(FI_OPT_FI_HMEM_P2P, 4), -FI_EINVAL);
  EXPECT_EQ(set(FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_PREFERRED}), 0);
  EXPECT_EQ(peer_to_peer(), FI_HMEM_P2P_PREFERRED);
  ASSERT_EQ(fi_enable(node.ep), 0);
  EXPECT_EQ(set(FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_DISABLED}), -FI_EOPBADSTATE);
}

bool has_loaded_a_runtime() {
  return std::any_of(device::kVendors.begin(), device::kVendors.end(), [](const auto& vendor) {
    return dlopen(vendor.library, RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  });
}

const Role kLoadsLate("loads late", [](ControlSocket&) {
  Node sender(kWithHmem);
  const Node receiver(kWithHmem);
  const fi_addr_t to = sender.insert(receiver.address());
  EXPECT_TRUE(delivers(sender, to, receiver, kMiB));
  EXPECT_EQ(try_register(sender, Buffer::blank(8), FI_HMEM_CUDA), -FI_ENODEV);
  EXPECT_FALSE(has_loaded_a_runtime());

  // This program has the plug-in's code too. It must get by without the loader's lock.
  EXPECT_FALSE(device::describe(&to));
  EXPECT_FALSE(device::may_be_present());

  // Looking at a library must not keep it loaded.
  void* unrelated = dlopen("libBrokenLocale.so.1", RTLD_NOW);
  ASSERT_NE(unrelated, nullptr);
  EXPECT_TRUE(device::may_be_present());
  EXPECT_FALSE(device::describe(&to));
  EXPECT_FALSE(device::may_be_present());
  dlclose(unrelated);
  EXPECT_EQ(dlopen("libBrokenLocale.so.1", RTLD_NOW | RTLD_NOLOAD), nullptr);

  // The vendors' own libraries, which are there but which nobody has initialized.
  ASSERT_NE(dlopen("libze_loader.so.1", RTLD_NOW), nullptr);
  ASSERT_NE(dlopen("libhsa-runtime64.so.1", RTLD_NOW), nullptr);
  EXPECT_TRUE(device::may_be_present());
  EXPECT_TRUE(delivers(sender, to, receiver));

  const StandIn driver("cuda");
  EXPECT_TRUE(delivers(sender, to, receiver));
  EXPECT_EQ(driver.count("cuInit"), 0U);
  select_memory("cuda");
  EXPECT_TRUE(delivers(sender, to, receiver));
  EXPECT_GT(driver.count("cuMemcpyAsync"), 0U);
});

TEST_F(HmemOptions, NoRuntimeIsOpenedAndOneThatComesLaterIsNoticed) {
  EXPECT_TRUE(Process(kLoadsLate).succeeds());
}

TEST(StandInDeathTest, DeviceMemoryFaultsAndCopiesAreLate) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto touch = [](const Allocated& memory) {
    std::signal(SIGSEGV, [](int) { _exit(7); });
    _exit(*static_cast<volatile char*>(memory.data()) == 0 ? 1 : 2);
  };
  for (const Brand& brand : kBrands) {
    const StandIn driver(brand.word);
    device::Device& gpu = device::open_runtime(*device::find_vendor(brand.iface)).device({});
    const Allocated there(gpu, Kind::kDevice, 8);
    EXPECT_EXIT(touch(there), testing::ExitedWithCode(7), "");

    const std::byte sent{0x42};
    device::upload(gpu.tag_pointer(there.data()), {&sent, 1});
    device::CopyStream copy_stream(gpu);
    *copy_stream.buffer() = {};
    copy_stream.start(copy_stream.buffer(), there.data(), 1);
    EXPECT_FALSE(copy_stream.finished());
    EXPECT_NE(*copy_stream.buffer(), sent);
    copy_stream.wait();
    EXPECT_EQ(*copy_stream.buffer(), sent);
  }
}

}  // namespace
}  // namespace weft::behaviour
