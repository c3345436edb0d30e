#include "client/rpc/watch.h"

namespace kiln::client {

Farm::Answer Watch::Next() {
  Farm::Answer answer = farm_.Ask(About(id_, [&](schema::BuildRequest::Builder request) {
    request.initWatch().setEpoch(epoch_);
    request.getWatch().setCursor(cursor_);
  }));
  epoch_ = answer->getProgress().getEpoch();
  cursor_ = answer->getProgress().getCursor();
  return answer;
}

Farm::Answer Watch::CatchUp(const std::function<void(schema::ModelResult::Reader)>& visit) {
  while (true) {
    Farm::Answer answer = Next();
    for (const auto result : answer->getProgress().getResults()) visit(result);
    if (!answer->getProgress().getMore()) return answer;
  }
}

}  // namespace kiln::client
