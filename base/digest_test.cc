#include "base/digest.h"

#include <gtest/gtest.h>

namespace kiln {
namespace {

TEST(Digest, IsSha256) {
  EXPECT_EQ(DigestOf("abc").Hex(),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

}  // namespace
}  // namespace kiln
