#include "coordinator/registry/fetching.h"

#include "coordinator/registry/tags.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {

void AnswerFetching(artifacts::Store& store, Downloads& downloads, const std::string& team,
                    Call& call, Call::Answer answer) {
  const schema::RegistryRequest::Reader request = call.message().getRegistry();
  if (request.isList())
    return Tags(store, team).List(AsString(request.getTag()), AsString(request.getList()), answer);
  if (request.isDescribe())
    return answer.setPublished(*PublishedBundle(store, team, request.getDescribe()));
  if (request.isDownload()) return downloads.Serve(call, team, request.getDownload());
  if (request.isDownloads()) return downloads.Serve(call, team, request.getDownloads());
  downloads.Locate(call, team, request.getBucket().getLocate());
}

Parsed<schema::Published> PublishedBundle(artifacts::Store& store, const std::string& team,
                                          capnp::Data::Reader digest) {
  const Digest bundle = Digest::FromBytes(AsView(digest));
  const std::optional<std::string> bytes = store.Get(protocol::PublishedKey(team, bundle));
  Require(bytes.has_value(), "the team ", team, " has no bundle with the digest ", bundle.Hex());
  return Parsed<schema::Published>(*bytes);
}

}  // namespace kiln::coordinator
