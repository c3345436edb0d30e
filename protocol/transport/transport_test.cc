#include <gmock/gmock.h>

#include <random>

#include "base/message.h"
#include "protocol/transport/connection.h"
#include "protocol/transport/listener.h"
#include "protocol/transport/pieces.h"

namespace kiln::protocol {
namespace {

using namespace std::chrono_literals;

TEST(Pieces, NeverJoinIntoAMessageThatWasNotSent) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    PieceQueue queue;
    std::vector<std::string> sent;
    for (char fill = 'a'; fill < 'h'; ++fill)
      queue.Push(sent.emplace_back(random() % 3 * kPieceBytes + random() % 2 * 8, fill));
    PieceJoiner joiner;
    size_t received = 0;
    for (; !queue.empty(); queue.Pop()) {
      ASSERT_LE(queue.Front().size(), kMaxFrameBytes);
      if (seed % 2 == 1 && random() % 4 == 0) continue;
      const std::optional<std::string> message = joiner.Add(queue.Front());
      ASSERT_TRUE(!message || std::ranges::count(sent, *message) > 0);
      received += message ? 1 : 0;
    }
    EXPECT_TRUE(seed % 2 == 1 || received == sent.size());
  }
}

TEST(Pieces, RefuseAnotherVersionAndALongMessageAtOnce) {
  const auto error_of = [](PieceHeader header) {
    return [=] { PieceJoiner().Add({reinterpret_cast<const char*>(&header), sizeof(header)}); };
  };
  EXPECT_THAT(error_of({.version = 7}),
              testing::ThrowsMessage<Error>(testing::HasSubstr("protocol version 7")));
  EXPECT_THAT(error_of({.total = kMaxMessageBytes + 1}),
              testing::ThrowsMessage<Error>(testing::HasSubstr("limit of 256 MiB")));
}

TEST(Address, IsLoopbackOnlyByItsText) {
  for (const char* endpoint :
       {"tcp://127.0.0.1:1", "tcp://127.8.0.1:0", "tcp://[::1]:65535", "tcp://localhost:7"})
    EXPECT_TRUE(Address::FromEndpoint(endpoint).IsLoopback()) << endpoint;
  for (const char* endpoint :
       {"tcp://0.0.0.0:1", "tcp://127.0.0.1.example:1", "tcp://[::]:1", "tcp://192.0.2.1:1"})
    EXPECT_FALSE(Address::FromEndpoint(endpoint).IsLoopback()) << endpoint;
  for (const char* endpoint : {"farm:1", "tcp://farm", "tcp://farm:65536", "tcp://:1", "ipc://x:1",
                               "tcp://127.0.0.1:0;192.0.2.1:1"})
    EXPECT_THROW(Address::FromEndpoint(endpoint), Error) << endpoint;
}

TEST(Address, ComesInListsAsPeopleTypeThem) {
  for (const char* list :
       {"tcp://a:1,tcp://[::1]:2", "tcp://a:1, [::1]:2", " tcp://a:1 ,tcp://[::1]:2,"}) {
    const std::vector<Address> addresses = Address::FromEndpoints(list);
    ASSERT_EQ(addresses.size(), 2) << list;
    EXPECT_EQ(addresses[0].Endpoint() + addresses[1].Endpoint(), "tcp://a:1tcp://[::1]:2");
  }
  for (const char* list : {"", ",", "a:1,b:2", "tcp://a,b:2", "tcp://a:1,ipc://b:2"})
    EXPECT_THROW(Address::FromEndpoints(list), Error) << list;
}

TEST(Transport, MovesPastACoordinatorThatIsGoneSilentOrAStandby) {
  std::array<Listener, 3> listeners;
  auto& [silent, standby, leader] = listeners;
  std::vector<std::string> endpoints = {Listener().ListenOnLoopback("tcp://127.0.0.1:0")};
  for (Listener& each : listeners) endpoints.push_back(each.ListenOnLoopback("tcp://127.0.0.1:0"));
  const auto answer = [](Listener& listener, uint64_t term, bool turns_away) {
    const std::optional<Received> received = listener.Receive(1ms);
    Draft<schema::FromCoordinator> message;
    message->initStanding().setTerm(term);
    message->getStanding().setTurnsAway(turns_away);
    message->getStanding().setPatience(term == 1 ? 50 : 60'000);
    return received && listener.Send(received->peer.name, message.Bytes());
  };
  Connection connection({Join(endpoints, ",")}, PeerName("test"));
  std::vector<uint64_t> terms;
  for (bool has_spoken = false; connection.term() != 3;) {
    has_spoken = has_spoken || answer(silent, 1, false);
    answer(standby, 2, true);
    answer(leader, 3, false);
    if (connection.Receive(1ms)) terms.push_back(connection.term());
    if (connection.TakeReconnected()) connection.Send("request");
  }
  terms.erase(std::ranges::unique(terms).begin(), terms.end());
  EXPECT_THAT(terms, testing::ElementsAre(1, 2, 3));
}

TEST(Names, StayInTheirFolder) {
  EXPECT_TRUE(IsPlainRelativePath("a b/..c.kiln"));
  for (const char* path : {"", "/a", "../a", "a/../../b", "a/", "."})
    EXPECT_FALSE(IsPlainRelativePath(path)) << path;
}

TEST(Transport, CarriesMoreThanItsWindowBothWaysAndNamesTheKey) {
  const KeyPair farm = NewKeyPair();
  const KeyPair own = NewKeyPair();
  Listener listener;
  const std::string endpoint =
      listener.ListenWithKeys("tcp://127.0.0.1:0", farm.secret_key,
                              [&](const std::string& key) { return key == own.public_key; });
  Connection connection({endpoint, farm.public_key, own}, PeerName("test"));
  std::string message(3 * kWindowBytes + 5, '\0');
  std::ranges::generate(message, std::minstd_rand(1));
  connection.Send(message);
  std::optional<std::string> echo;
  while (!echo) {
    if (const std::optional<Received> received = listener.Receive(1ms);
        received && received->message) {
      EXPECT_EQ(received->peer.public_key, own.public_key);
      listener.Send(received->peer.name, *received->message);
    }
    connection.TakeReconnected();
    echo = connection.Receive(1ms);
  }
  EXPECT_TRUE(echo == message);
}

}  // namespace
}  // namespace kiln::protocol
