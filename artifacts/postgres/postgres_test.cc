// What needs no server. tests/farm/ has the tests with PostgreSQL itself.

#include <gmock/gmock.h>

#include <map>

#include "artifacts/postgres/farm_secret.h"
#include "artifacts/postgres/sql_connection.h"
#include "base/error.h"

namespace kiln::artifacts {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

std::string OptionOf(const std::string& url, const std::string& keyword) {
  const DatabaseAddress address = DatabaseAddress::FromUrl(url);
  return std::map(address.options.begin(), address.options.end())[keyword];
}

TEST(DatabaseAddress, AsksForVerifiedTlsUnlessTheServerIsOnThisMachine) {
  for (const char* url : {"postgresql://db/kiln", "postgres://u@127.0.0.1,db:5/kiln",
                          "postgresql://localhost/kiln?hostaddr=192.0.2.1"})
    EXPECT_EQ(OptionOf(url, "sslmode"), "verify-full") << url;
  for (const char* url :
       {"postgresql:///kiln", "postgresql://[::1]:5/kiln", "postgresql://localhost"})
    EXPECT_EQ(OptionOf(url, "sslmode"), "") << url;
  EXPECT_EQ(OptionOf("postgresql://db/kiln?sslmode=disable", "sslmode"), "disable");
}

TEST(DatabaseAddress, NeverShowsAPassword) {
  EXPECT_EQ(DatabaseAddress::FromUrl("postgresql://u:hunter%402@db:5/kiln").name, "db:5/kiln");
  for (const char* url :
       {"postgresql://u:x@hunter@db/kiln", "postgresql://u:x/hunter@db/kiln",
        "postgresql://u:hunter%@db/kiln", "password=hunter", "mysql://u:hunter@db"})
    EXPECT_THAT([&] { DatabaseAddress::FromUrl(url); },
                ThrowsMessage<Error>(Not(HasSubstr("hunter"))));
}

TEST(FarmSecret, OpensOnlyWhatItSealed) {
  const std::string text(32, 'a');
  const std::string sealed = FarmSecret(text).Seal("the key");
  EXPECT_THAT(sealed, Not(HasSubstr("the key")));
  EXPECT_EQ(FarmSecret("\xEF\xBB\xBF" + text + "\r\n").Open(sealed), "the key");
  EXPECT_EQ(FarmSecret(text + "b").Open(sealed), std::nullopt);
  for (size_t i = 0; i < sealed.size(); ++i) {
    std::string changed = sealed;
    changed[i] ^= 1;
    EXPECT_EQ(FarmSecret(text).Open(changed), std::nullopt);
    EXPECT_EQ(FarmSecret(text).Open(sealed.substr(0, i)), std::nullopt);
  }
  EXPECT_THAT([] { FarmSecret("short"); }, ThrowsMessage<Error>(HasSubstr("at least 32")));
}

}  // namespace
}  // namespace kiln::artifacts
