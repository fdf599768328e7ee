// Text for the values that the model produces.
#include <infiniband/verbs.h>

const char* ibv_wc_status_str(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS:
      return "success";
    case IBV_WC_WR_FLUSH_ERR:
      return "work request flushed";
    case IBV_WC_LOC_QP_OP_ERR:
      return "local QP operation error";
    case IBV_WC_LOC_PROT_ERR:
      return "local protection error";
    case IBV_WC_LOC_LEN_ERR:
      return "local length error";
    case IBV_WC_REM_ACCESS_ERR:
      return "remote access error";
    case IBV_WC_REM_ABORT_ERR:
      return "aborted error";
    case IBV_WC_REM_INV_RD_REQ_ERR:
      return "remote invalid RD request";
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return "RNR retry counter exceeded";
    case IBV_WC_REM_INV_REQ_ERR:
      return "remote invalid request error";
    case IBV_WC_BAD_RESP_ERR:
      return "bad response error";
    case IBV_WC_RESP_TIMEOUT_ERR:
      return "response timeout error";
    case IBV_WC_REM_OP_ERR:
      return "remote operation error";
    default:
      return "general error";
  }
}

const char* ibv_event_type_str(ibv_event_type event) {
  if (event == IBV_EVENT_PORT_ACTIVE) return "port active";
  return event == IBV_EVENT_PORT_ERR ? "port error" : "unknown";
}

const char* ibv_port_state_str(ibv_port_state state) {
  if (state == IBV_PORT_ACTIVE) return "active";
  return state == IBV_PORT_DOWN ? "down" : "unknown";
}

const char* ibv_node_type_str(ibv_node_type) {
  return "unspecified";
}
