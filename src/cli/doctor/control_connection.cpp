#include "cli/doctor/control_connection.hpp"

namespace weft::cli::doctor {

Frame Dialogue::hear(Time until) {
  Frame frame = channel_.receive(until);
  if (frame.kind == kGivingUp) throw Error(EIO, channel_.name() + " gave up: " + frame.body);
  if (frame.kind != kStep) {
    throw Error(EPROTO, channel_.name() + " is not the same version of weft doctor");
  }
  return frame;
}

void Dialogue::give_up(const std::string& cause) {
  try {
    channel_.send({kGivingUp, cause}, Clock::now());
  } catch (const Error&) {
    return;  // It is gone, and the first failure is the cause.
  }
}

}  // namespace weft::cli::doctor
