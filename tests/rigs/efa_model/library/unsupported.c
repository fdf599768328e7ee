// Calls that libfabric, librdmacm and Open MPI import, but that EFA or the model does not have.
// No header declares them here, so the arguments can be left out.
#include <errno.h>
#include <stddef.h>

#define RETURNS(type, value, name) \
  type name(void) {                \
    errno = EOPNOTSUPP;            \
    return value;                  \
  }

RETURNS(int, EOPNOTSUPP, efadv_query_cq)  // so stock libfabric does not drive the rings itself
RETURNS(int, EOPNOTSUPP, efadv_query_mr)
RETURNS(int, EOPNOTSUPP, efadv_query_qp_wqs)
RETURNS(int, EOPNOTSUPP, ibv_attach_mcast)
RETURNS(int, EOPNOTSUPP, ibv_destroy_srq)
RETURNS(int, EOPNOTSUPP, ibv_detach_mcast)
RETURNS(int, EOPNOTSUPP, ibv_modify_srq)
RETURNS(int, EOPNOTSUPP, ibv_query_ece)
RETURNS(int, EOPNOTSUPP, ibv_query_port_speed)
RETURNS(int, EOPNOTSUPP, ibv_resize_cq)
RETURNS(int, EOPNOTSUPP, ibv_set_ece)
RETURNS(int, -1, ibv_get_pkey_index)
RETURNS(int, -1, ibv_read_sysfs_file)  // only librdmacm's search for its kernel module
RETURNS(void*, NULL, ibv_create_srq)
RETURNS(void, , ibv_copy_ah_attr_from_kern)
RETURNS(void, , ibv_copy_path_rec_from_kern)
RETURNS(void, , ibv_copy_qp_attr_from_kern)
