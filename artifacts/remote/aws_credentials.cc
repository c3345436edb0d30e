#include "artifacts/remote/aws_credentials.h"

#include "base/message.h"

namespace kiln::artifacts {

AwsCredentials AwsCredentials::From(schema::RemoteCache::Reader in) {
  return {AsString(in.getUser()), AsString(in.getSessionToken()),
          AsString(in.getCredentialsError()), WallTime(in.getExpires()), WallTime(in.getRenew())};
}

void AwsCredentials::Write(schema::RemoteCache::Builder out) const {
  out.setUser(user);
  out.setSessionToken(token);
  out.setCredentialsError(error);
  out.setExpires(expires.count());
  out.setRenew(renew.count());
}

}  // namespace kiln::artifacts
