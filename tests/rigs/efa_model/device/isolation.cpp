#include "device/isolation.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cstdlib>

#include "base/error.hpp"
#include "handles.hpp"

namespace efa_model {
namespace {

constexpr const char* kTemporaryFolder = "/dev/shm/tmp";

bool write_file(const char* path, const std::string& text) {
  const File file(open(path, O_WRONLY | O_CLOEXEC));
  return write(file.get(), text.data(), text.size()) > 0;
}

bool unshare_all() {
  constexpr int kKinds = CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWIPC;
  const uid_t user = geteuid();
  const gid_t group = getegid();
  const bool made =
      unshare(kKinds) == 0 ||
      (unshare(kKinds | CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny") &&
       write_file("/proc/self/uid_map", fmt::format("{0} {0} 1", user)) &&
       write_file("/proc/self/gid_map", fmt::format("{0} {0} 1", group)));
  return made && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

bool mount_proc() {
  return mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) == 0;
}

template <class Attempt>
bool succeeds_in_child(Attempt attempt) {
  const pid_t child = fork();
  if (child == 0) _exit(attempt() ? 0 : 1);
  int status = 1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

void bring_up_loopback() {
  const File control(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{.ifr_ifrn = {"lo"}};
  request.ifr_flags = IFF_UP;
  if (ioctl(control.get(), SIOCSIFFLAGS, &request) != 0) weft::throw_errno("bringing up loopback");
}

}  // namespace

bool enter_namespaces() {
  // Unsharing cannot be undone, and a container may allow only part of it, so a child tries first.
  return succeeds_in_child([] { return unshare_all() && succeeds_in_child(mount_proc); }) &&
         unshare_all();
}

void furnish_namespaces(const std::string& scratch) {
  if (!mount_proc()) weft::throw_errno("mounting /proc");
  for (const std::string& folder : {scratch, std::string("/dev/shm")}) {
    if (mount("efa-model", folder.c_str(), "tmpfs", 0, nullptr) != 0) {
      weft::throw_errno("mounting " + folder);
    }
  }
  mkdir(kTemporaryFolder, 0);
  chmod(kTemporaryFolder, S_ISVTX | ACCESSPERMS);
  setenv("TMPDIR", kTemporaryFolder, 1);
  bring_up_loopback();
}

}  // namespace efa_model
