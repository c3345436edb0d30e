#include "artifacts/remote/s3_bucket.h"

#include <gmock/gmock.h>

#include "base/message.h"

namespace kiln::artifacts {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST(S3Bucket, SignsTheSizeAndTheChecksumOfAnUploadAndShowsNoSecret) {
  Draft<schema::RemoteCache> settings;
  settings->setUrl("https://models.s3.eu-west-1.amazonaws.com/a%20b");
  settings->setName("s3://models/a b");
  settings->setRegion("eu-west-1");
  settings->setUser("KEY:hunter");
  settings->setSessionToken("to/ken");
  const Link link = S3BucketOpener(*settings)({})->LinkToPut(
      "x/y", {3, Checksum::kSha256, std::string(DigestOf("abc").view())});
  EXPECT_THAT(link.url,
              AllOf(testing::StartsWith("https://models.s3.eu-west-1.amazonaws.com/a%20b/x/y?"),
                    HasSubstr("SignedHeaders=content-length%3Bhost%3Bx-amz-checksum-sha256"),
                    HasSubstr("%2Feu-west-1%2Fs3%2F"), HasSubstr("Security-Token=to%2Fken"),
                    Not(HasSubstr("hunter"))));
  EXPECT_THAT(link.headers,
              testing::IsSupersetOf(
                  {"content-length: 3",
                   "x-amz-checksum-sha256: ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0="}));
}

TEST(S3Bucket, ListsOnlyWhatIsUnderItsPrefix) {
  EXPECT_THAT(NamesInListing(
                  "<ListBucketResult><Contents><Key>a&amp;/</Key></Contents><Contents><Key>"
                  "a&amp;/b</Key></Contents><Contents><Key>c</Key></Contents></ListBucketResult>",
                  "a&/"),
              ElementsAre("b"));
  for (const char* page : {"", "<html/>", "<ListBucketResult><Contents>"})
    EXPECT_THROW(NamesInListing(page, ""), Error) << page;
}

}  // namespace
}  // namespace kiln::artifacts
