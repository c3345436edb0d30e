#include "protocol/transport/dealer.h"

#include <mutex>

namespace kiln::protocol {
namespace {

constexpr int kLocalReconnectMilliseconds = 5;
// ZeroMQ does not back off from a peer that accepts and then hangs up, as a load balancer does.
constexpr int kReconnectMilliseconds = 50;
constexpr int kSlowestLocalReconnectMilliseconds = 100;
constexpr int kSlowestReconnectMilliseconds = 1000;
constexpr int kConnectMilliseconds = 3000;

}  // namespace

std::shared_ptr<zmq::context_t> SharedContext() {
  static std::mutex mutex;
  static std::weak_ptr<zmq::context_t> current;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<zmq::context_t> context = current.lock();
  if (!context) current = context = std::make_shared<zmq::context_t>();
  return context;
}

std::vector<Place> PlacesOf(const std::string& endpoints) {
  if (endpoints.starts_with("ipc:")) return {{endpoints}};
  std::vector<Place> places;
  for (const Address& address : Address::FromEndpoints(endpoints)) {
    const std::string endpoint = address.Endpoint();
    places.push_back({endpoint, Address::FromEndpoint(endpoint).IsName(),
                      endpoint.find('[') != std::string::npos});
  }
  return places;
}

Dealer::Dealer(zmq::context_t& context, const Place& place, const Route& route,
               const std::string& name, bool reports_retries) try
    : monitor(NewSocket(context, zmq::socket_type::pair)),
      socket(NewFarmSocket(context, zmq::socket_type::dealer, place.endpoint)) {
  socket.set(zmq::sockopt::routing_id, name);
  socket.set(zmq::sockopt::ipv6, place.ipv6);
  const bool is_local = place.endpoint.starts_with("ipc:");
  socket.set(zmq::sockopt::reconnect_ivl,
             is_local ? kLocalReconnectMilliseconds : kReconnectMilliseconds);
  socket.set(zmq::sockopt::reconnect_ivl_max,
             is_local ? kSlowestLocalReconnectMilliseconds : kSlowestReconnectMilliseconds);
  socket.set(zmq::sockopt::connect_timeout, kConnectMilliseconds);
  if (!route.farm_key.empty()) {
    socket.set(zmq::sockopt::curve_serverkey, route.farm_key);
    socket.set(zmq::sockopt::curve_publickey, route.own.public_key);
    socket.set(zmq::sockopt::curve_secretkey, route.own.secret_key);
  }
  const std::string events = "inproc://events-" + RandomName();
  const int wanted = ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                     ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                     ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                     (reports_retries ? ZMQ_EVENT_CONNECT_RETRIED : 0);
  if (zmq_socket_monitor(socket.handle(), events.c_str(), wanted) != 0) throw zmq::error_t();
  // A full queue of events would block ZeroMQ's thread.
  monitor.set(zmq::sockopt::rcvhwm, 0);
  Uninterrupted([&] { monitor.connect(events); });
  Uninterrupted([&] { socket.connect(place.endpoint); });
} catch (const zmq::error_t& error) {
  throw Transient("cannot connect to ", place.endpoint, ": ", error.what());
}

// ZeroMQ's thread would wait for ever to report an event to a monitor that has closed.
Dealer::~Dealer() { zmq_socket_monitor(socket.handle(), nullptr, 0); }

}  // namespace kiln::protocol
