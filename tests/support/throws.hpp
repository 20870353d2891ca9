#pragma once

#include <ibdk/error.hpp>

#include <gmock/gmock.h>

#include <string>

namespace ibdk::test {

/// Matches a callable that throws an ibdk::Error whose message contains `text`.
inline auto throws_error(const std::string& text) {
    return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

}  // namespace ibdk::test
