// Counting traffic by partition.
#pragma once

#include <ibdk/types.hpp>

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace ibdk::testpmd {

/// Once a run has ended, sent = completed + errors.
struct Tally {
    std::uint64_t sent = 0;  ///< transactions begun
    std::uint64_t completed = 0;
    std::uint64_t errors = 0;
    std::uint64_t received = 0;  ///< requests or datagrams of others
};

enum class Incident : std::uint8_t {
    // Why a transaction failed.
    timed_out,
    no_pkey,
    send_failed,
    bad_status,
    bad_reply,
    // Not the end of one of ours.
    bad_arrival,
    reply_not_sent,
    foreign_source_qpn,
};

inline constexpr std::array<std::string_view, 8> incident_names{
    "timed_out", "no_pkey",     "send_failed",    "bad_status",
    "bad_reply", "bad_arrival", "reply_not_sent", "foreign_source_qpn"};

struct Totals {
    struct Row {
        Pkey pkey;
        Tally tally;
    };

    std::vector<Row> rows;  ///< one for each partition, in the order of first use
    std::array<std::uint64_t, incident_names.size()> incidents{};

    Tally sum() const noexcept;
    std::uint64_t operator[](Incident incident) const noexcept { return incidents[raw(incident)]; }
    /// Whether some payload was not what its sender wrote.
    bool corrupt() const noexcept;

    Totals& operator+=(const Totals& other);
    /// What has been added since `earlier`, without the partitions where that is nothing.
    Totals since(const Totals& earlier) const;
};

/// A port's totals, kept by the lcore that owns the port.
class Statistics {
public:
    Tally& operator[](Pkey pkey) {
        std::uint16_t& number = row_numbers_[pkey.partition()];
        if (number == 0) [[unlikely]]
            number = add_row();
        Totals::Row& row = totals_.rows[number - 1];
        row.pkey = pkey;
        return row.tally;
    }

    void note(Incident incident, std::uint64_t times = 1) noexcept {
        totals_.incidents[raw(incident)] += times;
    }

    void fail(Pkey pkey, Incident cause, std::uint64_t times = 1) {
        (*this)[pkey].errors += times;
        note(cause, times);
    }

    void receive(Pkey pkey) {
        ++(*this)[pkey].received;
        ++received_;
    }

    std::uint64_t received() const noexcept { return received_; }
    const Totals& totals() const noexcept { return totals_; }

private:
    [[gnu::noinline]] std::uint16_t add_row() {
        totals_.rows.emplace_back();
        return totals_.rows.size();
    }

    Totals totals_;
    std::uint64_t received_ = 0;
    /// By partition, counting from 1.
    std::vector<std::uint16_t> row_numbers_ = std::vector<std::uint16_t>(0x8000);
};

}  // namespace ibdk::testpmd
