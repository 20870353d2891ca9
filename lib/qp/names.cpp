// The names of the API's enumerations.
#include <ibdk/port.hpp>
#include <ibdk/queues.hpp>

namespace ibdk {

std::string_view to_string(Refusal refusal) noexcept {
    switch (refusal) {
    case Refusal::none: return "none";
    case Refusal::queue_full: return "the queue is full";
    case Refusal::wrong_state: return "the QP's state takes no such request";
    case Refusal::no_such_queue: return "the QP has no such queue";
    case Refusal::bad_opcode: return "the transport or the adapter lacks the operation";
    case Refusal::bad_flags: return "the flags do not suit the operation";
    case Refusal::too_many_sges: return "too many scatter entries";
    case Refusal::inline_too_long: return "too much inline data";
    case Refusal::bad_operands: return "an operand is missing or misshapen";
    }
    return "unknown";
}

std::string_view to_string(ibv_wc_status status) noexcept {
    switch (status) {
    case IBV_WC_SUCCESS: return "success";
    case IBV_WC_LOC_LEN_ERR: return "local length error";
    case IBV_WC_LOC_QP_OP_ERR: return "local QP operation error";
    case IBV_WC_LOC_PROT_ERR: return "local protection error";
    case IBV_WC_WR_FLUSH_ERR: return "flushed";
    case IBV_WC_MW_BIND_ERR: return "memory management operation error";
    case IBV_WC_BAD_RESP_ERR: return "bad response";
    case IBV_WC_LOC_ACCESS_ERR: return "local access error";
    case IBV_WC_REM_INV_REQ_ERR: return "remote invalid request";
    case IBV_WC_REM_ACCESS_ERR: return "remote access error";
    case IBV_WC_REM_OP_ERR: return "remote operation error";
    case IBV_WC_RETRY_EXC_ERR: return "transport retries exhausted";
    case IBV_WC_RNR_RETRY_EXC_ERR: return "RNR retries exhausted";
    case IBV_WC_REM_ABORT_ERR: return "aborted by the peer";
    case IBV_WC_FATAL_ERR: return "fatal error";
    case IBV_WC_RESP_TIMEOUT_ERR: return "response timeout";
    default: return "general error";
    }
}

std::string_view to_string(ibv_event_type type) noexcept {
    switch (type) {
    case IBV_EVENT_CQ_ERR: return "CQ error";
    case IBV_EVENT_QP_FATAL: return "QP fatal error";
    case IBV_EVENT_QP_REQ_ERR: return "QP invalid request";
    case IBV_EVENT_QP_ACCESS_ERR: return "QP access violation";
    case IBV_EVENT_COMM_EST: return "communication established";
    case IBV_EVENT_SQ_DRAINED: return "send queue drained";
    case IBV_EVENT_PATH_MIG: return "path migrated";
    case IBV_EVENT_PATH_MIG_ERR: return "path migration failed";
    case IBV_EVENT_DEVICE_FATAL: return "device fatal error";
    case IBV_EVENT_PORT_ACTIVE: return "port active";
    case IBV_EVENT_PORT_ERR: return "port not active";
    case IBV_EVENT_LID_CHANGE: return "LID changed";
    case IBV_EVENT_PKEY_CHANGE: return "P_Key table changed";
    case IBV_EVENT_SM_CHANGE: return "subnet manager changed";
    case IBV_EVENT_SRQ_ERR: return "SRQ error";
    case IBV_EVENT_SRQ_LIMIT_REACHED: return "SRQ limit reached";
    case IBV_EVENT_QP_LAST_WQE_REACHED: return "last WQE reached";
    case IBV_EVENT_CLIENT_REREGISTER: return "client reregistration";
    case IBV_EVENT_GID_CHANGE: return "GID table changed";
    default: return "unknown event";
    }
}

std::string_view to_string(QpType type) noexcept {
    switch (type) {
    case QpType::rc: return "RC";
    case QpType::uc: return "UC";
    case QpType::ud: return "UD";
    case QpType::xrc_send: return "XRC send";
    case QpType::xrc_receive: return "XRC receive";
    case QpType::smi: return "SMI";
    case QpType::gsi: return "GSI";
    }
    return "unknown";
}

std::string_view to_string(ibv_qp_state state) noexcept {
    switch (state) {
    case IBV_QPS_RESET: return "RESET";
    case IBV_QPS_INIT: return "INIT";
    case IBV_QPS_RTR: return "RTR";
    case IBV_QPS_RTS: return "RTS";
    case IBV_QPS_SQD: return "SQD";
    case IBV_QPS_SQE: return "SQE";
    case IBV_QPS_ERR: return "ERR";
    default: return "unknown";
    }
}

std::string_view to_string(ibv_port_state state) noexcept {
    switch (state) {
    case IBV_PORT_DOWN: return "Down";
    case IBV_PORT_INIT: return "Init";
    case IBV_PORT_ARMED: return "Armed";
    case IBV_PORT_ACTIVE:
    case IBV_PORT_ACTIVE_DEFER: return "Active";
    default: return "unknown";
    }
}

}  // namespace ibdk
