#include <ibdk/queues.hpp>

#include "lib/base/fail.hpp"

#include <unordered_map>

namespace ibdk {

struct XrcDomain::Directory {
    std::mutex mutex;
    std::unordered_map<Qpn, std::weak_ptr<QueuePair>> qps;
    std::size_t sweep_at = 0;
};

XrcDomain::XrcDomain() : directory_(std::make_unique<Directory>()) {}

XrcDomain::~XrcDomain() = default;

std::shared_ptr<QueuePair> XrcDomain::create_receive_qp() {
    std::shared_ptr<QueuePair> qp = do_create_receive_qp();
    const std::lock_guard lock(directory_->mutex);
    auto& qps = directory_->qps;
    // Destroyed QPs are swept out each time the directory has doubled.
    if (qps.size() >= directory_->sweep_at) {
        std::erase_if(qps, [](const auto& entry) { return entry.second.expired(); });
        directory_->sweep_at = 2 * qps.size();
    }
    qps[qp->number()] = qp;
    return qp;
}

std::shared_ptr<QueuePair> XrcDomain::open_receive_qp(Qpn qpn) {
    const std::lock_guard lock(directory_->mutex);
    if (const auto found = directory_->qps.find(qpn); found != directory_->qps.end())
        if (std::shared_ptr<QueuePair> qp = found->second.lock())
            return qp;
    reject("open XRC QP: {:#x} is not a receive-only QP of this domain", raw(qpn));
}

}  // namespace ibdk
