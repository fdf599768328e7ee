// fi_cq(3) and fi_cntr(3): which operations are reported, when, and in what form.
#include <csignal>
#include <cstring>

#include "behaviour/rig/fixture.hpp"
#include "behaviour/rig/process.hpp"

namespace weft::behaviour {
namespace {

using Completions = LinkFixture;
RUN_ON(every_link, Completions);

TEST_P(Completions, SelectiveQueuesReportOnlyWhatAsksAndWhatFails) {
  open({.selective = true});
  for (const size_t size : kTypicalSizes) {
    const Buffer silent = Buffer::blank(size);
    b->receive(silent, {.id = 1});
    b->receive(Buffer::blank(size), {.id = 2, .flags = FI_COMPLETION});
    b->receive(Buffer::blank(1), {.id = 3});
    a->send(Buffer::patterned(size), to_b, {.id = 4});
    a->send(Buffer::patterned(size), to_b, {.id = 5, .flags = FI_COMPLETION});
    EXPECT_EQ(b->received().id, 2u);
    EXPECT_EQ(a->sent().id, 5u);
    a->send(Buffer::patterned(size), to_b, {.id = 6, .flags = FI_FENCE});
    EXPECT_EQ(b->receives->failure().id, 3u);
    EXPECT_TRUE(silent.has_pattern());
  }
  EXPECT_TRUE(a->transmits->stays_empty());
  EXPECT_TRUE(b->receives->stays_empty());
}

TEST_P(Completions, CallsWithoutFlagsObeyTheDefaultsAndCallsWithFlagsDoNot) {
  open({.transmit_flags = FI_COMPLETION, .receive_flags = FI_COMPLETION, .selective = true});
  EXPECT_NE(a->info->tx_attr->op_flags & FI_COMPLETION, 0u);
  EXPECT_NE(a->info->rx_attr->op_flags & FI_COMPLETION, 0u);
  b->receive({}, {.id = 1});
  b->receive({}, {.id = 2});
  post([&] { return fi_trecv(b->ep, nullptr, 0, nullptr, to_a, 0, 0, context(3)); });
  a->send({}, to_b, {.id = 4});
  a->inject({}, to_b);
  post([&] { return fi_tsend(a->ep, nullptr, 0, nullptr, to_b, 0, context(5)); });
  EXPECT_EQ(b->received().id, 3u);
  EXPECT_EQ(a->sent().id, 5u);
  EXPECT_TRUE(a->transmits->stays_empty());
}

TEST_P(Completions, DefaultFlagsCanBeReadAndChanged) {
  open({.selective = true});
  const auto send = [&](uintptr_t id) {
    post([&] { return fi_tsend(a->ep, nullptr, 0, nullptr, to_b, 0, context(id)); });
  };
  send(1);
  uint64_t flags = FI_TRANSMIT | FI_COMPLETION;
  ASSERT_EQ(fi_control(&a->ep->fid, FI_SETOPSFLAG, &flags), 0);
  send(2);
  EXPECT_EQ(a->sent().id, 2u);
  for (const uint64_t side : {FI_TRANSMIT, FI_RECV}) {
    flags = side;
    ASSERT_EQ(fi_control(&a->ep->fid, FI_GETOPSFLAG, &flags), 0);
    EXPECT_EQ(flags & FI_COMPLETION, side == FI_TRANSMIT ? FI_COMPLETION : 0);
  }
}

TEST_P(Completions, AtEveryLevelTheBufferIsFreeOnceTheSendCompletes) {
  open();
  for (const uint64_t level :
       {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE}) {
    for (const size_t size : kTypicalSizes) {
      const Buffer message = Buffer::patterned(size);
      const Buffer room = Buffer::blank(size);
      b->receive(room);
      a->send(message, to_b, {.flags = level});
      a->sent();
      message.wipe();
      if (level == FI_DELIVERY_COMPLETE) {
        EXPECT_TRUE(room.has_pattern());
      }
      b->received();
      EXPECT_TRUE(room.has_pattern());
    }
  }
}

TEST_P(Completions, ASmallSendNeedsNoReceiveBelowMatchComplete) {
  open();
  for (const uint64_t level : {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
    a->send(Buffer::patterned(64), to_b, {.id = level, .tag = level, .flags = level});
    EXPECT_EQ(a->sent().id, level);
  }
  EXPECT_EQ(b->peek({.tag = FI_DELIVERY_COMPLETE}).error, 0);
}

TEST_P(Completions, MatchCompleteWaitsForTheReceive) {
  open({.transmit_flags = FI_MATCH_COMPLETE});
  for (const size_t size : {size_t{0}, size_t{64}, kMiB}) {
    const Buffer message = Buffer::patterned(size);
    a->send(message, to_b, {.flags = FI_MATCH_COMPLETE});
    post([&] { return fi_tsend(a->ep, message.data(), size, nullptr, to_b, 1, nullptr); });
    for (const uint64_t tag : {1, 0}) {
      b->await_message({.tag = tag});
      EXPECT_TRUE(a->transmits->stays_empty());
      b->receive(Buffer::blank(size), {.tag = tag});
      a->sent();
      b->received();
    }
  }
}

TEST_P(Completions, EveryFormatFillsItsOwnFieldsAndNoMore) {
  const std::pair<fi_cq_format, size_t> formats[] = {
      {FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry)},
      {FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry)},
      {FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry)},
      {FI_CQ_FORMAT_TAGGED, sizeof(fi_cq_tagged_entry)}};
  for (const auto& [format, stride] : formats) {
    SCOPED_TRACE(format);
    open({.format = format});
    for (uint64_t i = 1; i <= 3; ++i) {
      b->receive(Buffer::blank(8), {.id = i, .tag = 20 + i});
      a->send(Buffer::patterned(i), to_b,
              {.tag = 20 + i, .flags = FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE, .data = 10 + i});
    }
    a->transmits->successes(3);

    std::vector<char> entries(3 * stride, 'x');
    fi_addr_t sources[3] = {77, 77, 77};
    ASSERT_EQ(fi_cq_readfrom(b->receives->cq, entries.data(), 2, sources), 2);
    EXPECT_EQ(std::string(&entries[2 * stride], stride), std::string(stride, 'x'));
    EXPECT_EQ(Words(sources, sources + 3), (Words{to_a, to_a, 77}));
    ASSERT_EQ(fi_cq_read(b->receives->cq, &entries[2 * stride], 1), 1);
    for (uint64_t i = 1; i <= 3; ++i) {
      fi_cq_tagged_entry entry{nullptr, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, i, nullptr, 10 + i,
                               20 + i};
      // Each format is a prefix of the next, so what it lacks keeps the expected value.
      std::memset(&entry, 0, stride);
      std::memcpy(&entry, &entries[(i - 1) * stride], stride);
      EXPECT_EQ(entry.op_context, context(i));
      EXPECT_EQ(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
      EXPECT_EQ((Words{entry.len, entry.data, entry.tag}), (Words{i, 10 + i, 20 + i}));
    }
  }
}

TEST_P(Completions, AQueueOfUnspecifiedFormatReportsContexts) {
  open({.format = FI_CQ_FORMAT_UNSPEC});
  a->send({}, to_b, {.id = 8});
  EXPECT_EQ(a->sent().id, 8u);
}

TEST_P(Completions, ATinyQueueLosesNothing) {
  open({.queue_size = 2});
  constexpr size_t kCount = 3000;
  const Buffer message = Buffer::patterned(16);
  const Buffer rooms = Buffer::blank(16 * kCount);
  const auto truncated = [](size_t i) { return i % 10 == 3; };
  for (size_t i = 0; i < kCount; ++i) {
    b->receive(rooms.slice(16 * i, truncated(i) ? 8 : 16), {.id = i});
    a->send(message, to_b, {.id = i});
  }
  flush();
  std::vector<int> ends(kCount);
  for (size_t i = 0; i < kCount; ++i) {
    ++ends.at(a->sent().id);
    const Completion got = b->receives->next();
    ASSERT_EQ(got.error, truncated(got.id) ? FI_ETRUNC : 0);
    ends.at(got.id) += 100;
  }
  EXPECT_EQ(ends, std::vector<int>(kCount, 101));
  EXPECT_TRUE(b->receives->stays_empty());
}

class ErrorEntries : public Fixture {
 protected:
  fid_cq* queue_with_error() {
    b->receive({}, {.id = 1});
    a->inject(Buffer::patterned(8), to_b);
    fi_cq_tagged_entry entry;
    wait_until("an error", [&] { return fi_cq_read(b->receives->cq, &entry, 1) == -FI_EAVAIL; });
    return b->receives->cq;
  }
};

TEST_F(ErrorEntries, StayUntilReadAndThenAreGone) {
  open();
  fid_cq* cq = queue_with_error();
  fi_cq_tagged_entry entry;
  EXPECT_EQ(fi_cq_read(cq, &entry, 1), -FI_EAVAIL);
  fi_cq_err_entry error{};
  EXPECT_EQ(fi_cq_readerr(cq, &error, 0), 1);
  const char* text = fi_cq_strerror(cq, error.prov_errno, error.err_data, nullptr, 0);
  ASSERT_NE(text, nullptr);
  EXPECT_STRNE(text, "");
  EXPECT_EQ(fi_cq_readerr(cq, &error, 0), -FI_EAGAIN);
  EXPECT_EQ(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
}

TEST_F(ErrorEntries, AreNoLongerThanTheCallersVersionKnows) {
  constexpr uint64_t kGuard = 0x5a5a'5a5a'5a5a'5a5a;
  const std::pair<uint32_t, size_t> versions[] = {
      {FI_VERSION(1, 4), offsetof(fi_cq_err_entry, err_data_size)},
      {FI_VERSION(1, 5), offsetof(fi_cq_err_entry, err_data_size) + sizeof(size_t)},
      {FI_VERSION(1, 17), offsetof(fi_cq_err_entry, err_data_size) + sizeof(size_t)}};
  for (const auto& [version, size] : versions) {
    open({.version = version});
    Words memory(size / sizeof(uint64_t));
    memory.insert(memory.end(), 4, kGuard);
    ASSERT_EQ(
        fi_cq_readerr(queue_with_error(), reinterpret_cast<fi_cq_err_entry*>(memory.data()), 0), 1);
    EXPECT_EQ(memory[0], 1u);
    EXPECT_EQ(Words(memory.end() - 4, memory.end()), Words(4, kGuard)) << FI_MINOR(version);
  }
}

TEST_F(ErrorEntries, RespectShortBuffersForTheirDataAndText) {
  open();
  fid_cq* cq = queue_with_error();
  std::string data(32, 'x');
  fi_cq_err_entry error{.err_data = data.data(), .err_data_size = 6};
  ASSERT_EQ(fi_cq_readerr(cq, &error, 0), 1);
  EXPECT_LE(error.err_data_size, 6u);
  EXPECT_EQ(data.substr(6), std::string(26, 'x'));

  std::string text(32, 'x');
  fi_cq_strerror(cq, error.prov_errno, error.err_data, text.data(), 4);
  EXPECT_LT(text.find('\0'), 4u);
  EXPECT_EQ(text.substr(4), std::string(28, 'x'));
}

using CompletionLevels = LinkFixture;
RUN_ON(links_between_endpoints, CompletionLevels);

TEST_P(CompletionLevels, AStoppedPeerDelaysThoseThatDependOnIt) {
  const Node& client = add();
  const Server server(client);
  ASSERT_TRUE(server.echoes(client));
  server.stop();

  const Buffer word = Buffer::of({1});
  client.send(word, server.index, {.id = 1});
  EXPECT_EQ(client.sent().id, 1u);
  client.send(word, server.index, {.flags = FI_DELIVERY_COMPLETE});
  client.write(word, server.index, server.region, {.flags = FI_DELIVERY_COMPLETE});
  client.atomic({.operand = word}, server.index, server.region, {.flags = FI_DELIVERY_COMPLETE});
  // Shared memory is the peer's too, but only an acknowledgement shows that a packet is there.
  if (GetParam().network) client.send(word, server.index, {.flags = FI_TRANSMIT_COMPLETE});
  EXPECT_TRUE(client.transmits->stays_empty(100ms));

  server.resume();
  client.transmits->successes(GetParam().network ? 4 : 3);
}

const Role kDiesAfterTransmit("dies after transmit", [](ControlSocket& parent) {
  const Node node;
  const fi_addr_t to = parent.exchange_addresses(node);
  for (uint64_t i = 0; i < 20; ++i) {
    node.send(Buffer::patterned(3000, i), to, {.flags = FI_TRANSMIT_COMPLETE});
  }
  node.transmits->successes(20);
  raise(SIGKILL);
});

TEST_P(CompletionLevels, TransmitCompleteMessagesOutliveTheirSender) {
  const Node& receiver = add();
  Process sender(kDiesAfterTransmit);
  sender.exchange_addresses(receiver);
  ASSERT_FALSE(sender.succeeds());
  for (uint64_t i = 0; i < 20; ++i) {
    const Buffer room = Buffer::blank(3000);
    receiver.receive(room);
    receiver.received();
    EXPECT_TRUE(room.has_pattern(i));
  }
}

using Counting = LinkFixture;
RUN_ON(every_link, Counting);

TEST_P(Counting, EveryMessageCountsOnceWithOrWithoutAnEntry) {
  open({.selective = true, .counters = true});
  for (const size_t size : kTypicalSizes) {
    for (const bool tagged : {false, true}) {
      b->receive(Buffer::blank(size), {.tagged = tagged});
      a->send(Buffer::patterned(size), to_b, {.tagged = tagged});
    }
  }
  a->inject(Buffer::patterned(8), to_b);
  EXPECT_EQ(await_count(a->counters.send, 7), 7u);
  b->await_message({});
  EXPECT_EQ(await_count(b->counters.receive, 6), 6u);
  b->receive(Buffer::blank(8));
  EXPECT_EQ(await_count(b->counters.receive, 7), 7u);
  EXPECT_TRUE(a->transmits->stays_empty());
  EXPECT_EQ(fi_cntr_read(a->counters.send), 7u);
  EXPECT_EQ(fi_cntr_read(a->counters.write) + fi_cntr_read(a->counters.read), 0u);
}

TEST_P(Counting, EveryRemoteAccessCountsOnceOnBothSides) {
  open({.selective = true, .counters = true});
  const Region region = b->expose(Buffer::blank(2 * kMiB));
  const Buffer word = Buffer::of({1});
  for (const size_t size : kTypicalSizes) a->write(Buffer::patterned(size), to_b, region);
  post([&] { return fi_inject_write(a->ep, word.data(), 8, to_b, region.address, region.key); });
  post([&] {
    return fi_inject_atomic(a->ep, word.data(), 1, to_b, region.address, region.key, FI_UINT64,
                            FI_SUM);
  });
  a->atomic({.operand = word}, to_b, region);
  EXPECT_EQ(await_count(a->counters.write, 6), 6u);
  EXPECT_EQ(await_count(b->counters.remote_write, 6), 6u);

  for (const size_t size : kTypicalSizes) a->read(Buffer::blank(size), to_b, region);
  a->atomic({.operand = word, .result = Buffer::blank(8)}, to_b, region);
  a->atomic({.op = FI_CSWAP, .operand = word, .compare = word, .result = Buffer::blank(8)}, to_b,
            region);
  EXPECT_EQ(await_count(a->counters.read, 5), 5u);
  EXPECT_EQ(await_count(b->counters.remote_read, 5), 5u);
  EXPECT_TRUE(b->receives->stays_empty());
  EXPECT_EQ(fi_cntr_read(a->counters.write), 6u);
  EXPECT_EQ(fi_cntr_read(a->counters.send) + fi_cntr_read(b->counters.receive), 0u);
}

TEST_P(Counting, FailuresGoToTheErrorCount) {
  open({.counters = true});
  b->receive({});
  a->inject(Buffer::patterned(8), to_b);
  b->receives->failure();
  EXPECT_EQ(fi_cntr_readerr(b->counters.receive), 1u);
  EXPECT_EQ(fi_cntr_read(b->counters.receive), 0u);

  a->read(Buffer::blank(8), to_b, {.key = 404});
  a->transmits->failure();
  EXPECT_EQ(fi_cntr_readerr(a->counters.read), 1u);
  EXPECT_EQ(fi_cntr_read(a->counters.read) + fi_cntr_read(b->counters.remote_read), 0u);
}

TEST_P(Counting, ARegionsCounterSeesOnlyChangesToThatRegion) {
  open({.counters = true});
  const Buffer memory = Buffer::blank(kMiB);
  const Region counted = b->expose(memory, kRemoteAccess, FI_RMA_EVENT);
  const Region other = b->expose(Buffer::blank(8));
  fid_cntr* counter = b->open_counter();
  ASSERT_EQ(fi_mr_bind(counted.mr, &counter->fid, FI_REMOTE_WRITE), 0);
  ASSERT_EQ(fi_mr_enable(counted.mr), 0);

  a->write(Buffer::patterned(kMiB), to_b, counted);
  EXPECT_EQ(await_count(counter, 1), 1u);
  EXPECT_TRUE(memory.has_pattern());
  const Buffer word = Buffer::of({1});
  a->write(word, to_b, other, {.flags = FI_DELIVERY_COMPLETE});
  a->read(Buffer::blank(8), to_b, counted);
  a->atomic({.op = FI_ATOMIC_READ, .result = Buffer::blank(8)}, to_b, counted);
  a->atomic({.operand = word}, to_b, counted, {.flags = FI_DELIVERY_COMPLETE});
  a->atomic({.operand = word, .result = Buffer::blank(8)}, to_b, counted);
  a->transmits->successes(6);
  EXPECT_EQ(await_count(counter, 3), 3u);
  EXPECT_EQ(b->close(&counter->fid), -FI_EBUSY);
}

using CounterValues = Fixture;

TEST_F(CounterValues, CanBeSetAndAddedTo) {
  fid_cntr* counter = add().open_counter();
  const auto values = [&] { return Words{fi_cntr_read(counter), fi_cntr_readerr(counter)}; };
  EXPECT_EQ(values(), (Words{0, 0}));
  EXPECT_EQ(fi_cntr_set(counter, uint64_t{1} << 40), 0);
  EXPECT_EQ(fi_cntr_add(counter, 5), 0);
  EXPECT_EQ(fi_cntr_seterr(counter, 7), 0);
  EXPECT_EQ(fi_cntr_adderr(counter, 2), 0);
  EXPECT_EQ(values(), (Words{(uint64_t{1} << 40) + 5, 9}));
}

}  // namespace
}  // namespace weft::behaviour
