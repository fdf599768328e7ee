// pml/weft: Open MPI's point-to-point calls, straight on the engine.
#include "ompi/core/communicator.hpp"
#include "ompi/core/endpoint.hpp"
#include "ompi/core/guard.hpp"
#include "ompi/pml/calls.hpp"

extern "C" [[gnu::visibility("default")]] mca_pml_base_component_t mca_pml_weft_component;

namespace weft::ompi {
namespace {

// Addresses are looked up at first use, so this only checks that the others have chosen Weft too.
int add_procs(ompi_proc_t** processes, size_t count) {
  return count == 0 ? 0 : mca_pml_base_pml_check_selected("weft", processes, count);
}

void add_comm(ompi_communicator_t* comm) {
  comm->c_pml_comm = reinterpret_cast<mca_pml_comm_t*>(new Communicator(*comm));
}

// The next communicator may get the same context, and must not get this one's messages.
void del_comm(ompi_communicator_t* comm) {
  const std::unique_ptr<Communicator> own(
      reinterpret_cast<Communicator*>(std::exchange(comm->c_pml_comm, nullptr)));
  if (own == nullptr || !Endpoint::is_open()) return;
  Endpoint::get().with_worker(
      [&](engine::Worker& worker) { worker.discard(own->tag(0), UINT32_MAX); });
}

#if OPAL_ENABLE_FT_MPI
// Without fault tolerance turned on, Open MPI revokes a communicator only in this rank.
int revoke_comm(ompi_communicator_t* comm, bool collectives_only) {
  for (auto* part : {comm, OMPI_COMM_IS_INTER(comm) != 0 ? comm->c_local_comm : comm}) {
    part->coll_revoked = true;
    if (!collectives_only) part->comm_revoked = true;
  }
  return 0;
}
#endif

int poll_endpoint() {
  return Endpoint::is_open() && Endpoint::get().progress() ? 1 : 0;
}

// As opposed to MPI_Init. Sessions may follow each other.
bool in_session() {
  return ompi_mpi_state == OMPI_MPI_STATE_NOT_INITIALIZED;
}

mca_pml_base_module_t make_module() {
  mca_pml_base_module_t module{};
  module.pml_add_procs = add_procs;
  module.pml_del_procs = [](ompi_proc_t** /*processes*/, size_t /*count*/) { return 0; };
  module.pml_enable = [](bool /*enable*/) { return 0; };
  module.pml_progress = poll_endpoint;
  module.pml_add_comm = Guarded<add_comm>::call;
  module.pml_del_comm = Guarded<del_comm>::call;
  module.pml_start = [](size_t count, ompi_request_t** requests) {
    return count == 0 ? 0 : requests[0]->req_start(count, requests);
  };
  module.pml_dump = [](ompi_communicator_t* /*comm*/, int /*verbose*/) { return 0; };
  module.pml_max_contextid = (1 << 20) - 1;
  module.pml_max_tag = INT_MAX;
#if OPAL_ENABLE_FT_MPI
  module.pml_revoke_comm = revoke_comm;
#endif
#if OMPI_MAJOR_VERSION >= 5
  module.pml_flags = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID;
#endif
  add_send_calls(module);
  add_receive_calls(module);
  return module;
}

mca_pml_base_module_t* initialize(int* priority, bool /*progress_threads*/, bool threaded) {
  static mca_pml_base_module_t module = make_module();
  try {
    Endpoint::open(mca_pml_weft_component.pmlm_version, threaded);
  } catch (const std::exception&) {
    error_of_exception();
    return nullptr;
  }
  *priority = 100;
  return &module;
}

void finalize() {
  Endpoint::close(in_session());
}

}  // namespace
}  // namespace weft::ompi

mca_pml_base_component_t mca_pml_weft_component = {
    .pmlm_version =
        {
#if OMPI_MAJOR_VERSION >= 5
            MCA_PML_BASE_VERSION_2_1_0,
#else
            MCA_PML_BASE_VERSION_2_0_0,
#endif
            .mca_component_name = "weft", .mca_component_major_version = WEFT_VERSION_MAJOR,
            .mca_component_minor_version = WEFT_VERSION_MINOR},
    .pmlm_init = weft::ompi::initialize,
    .pmlm_finalize = weft::ompi::Guarded<weft::ompi::finalize>::call};
