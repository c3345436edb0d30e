#include "artifacts/remote/remote_url.h"

#include <gtest/gtest.h>

namespace kiln::artifacts {
namespace {

TEST(RemoteUrl, ABucketMovesToAnotherRegionOfAmazons) {
  const std::string url = BucketUrl("", "us-east-1", "models/a b");
  EXPECT_EQ(url, "https://models.s3.us-east-1.amazonaws.com/a%20b");
  EXPECT_EQ(UrlInRegion(url, "us-east-1", "eu-west-1"), BucketUrl("", "eu-west-1", "models/a b"));
  EXPECT_EQ(UrlInRegion(BucketUrl("", "cn-north-1", "ml.models"), "cn-north-1", "cn-northwest-1"),
            "https://s3.cn-northwest-1.amazonaws.com.cn/ml.models");
}

TEST(RemoteUrl, AnotherEndpointStaysInEveryRegion) {
  const std::string url = BucketUrl("http://store:9000", "a", "s3.a.amazonaws.com");
  EXPECT_EQ(url, "http://store:9000/s3.a.amazonaws.com");
  EXPECT_EQ(UrlInRegion(url, "a", "b"), url);
}

TEST(RemoteUrl, OnlyARedirectToTheSameServerKeepsCredentials) {
  EXPECT_EQ(KindOfRedirect("https://a/x", "https://A:443/y"), Redirect::kToSameServer);
  EXPECT_EQ(KindOfRedirect("http://a/x", "https://a/x"), Redirect::kToSameServer);
  for (const char* to : {"https://b/x", "https://a:444/x", "https://a.b/x", "https://a@b/x"})
    EXPECT_EQ(KindOfRedirect("https://a/x", to), Redirect::kToOtherServer) << to;
  for (const char* to : {"http://a/x", "http://a:443/x", "file:///x", "https://[", ""})
    EXPECT_EQ(KindOfRedirect("https://a/x", to), Redirect::kRefused) << to;
}

}  // namespace
}  // namespace kiln::artifacts
