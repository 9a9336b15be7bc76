#include "client/cli/admin_commands.h"

#include "client/cli/json.h"

namespace dimkey {
namespace {

absl::Status RunVerify(const Invocation& run) {
  ASSIGN_OR_RETURN(Client* const client, run.connect());
  ASSIGN_OR_RETURN(const std::vector<std::string> targets, Targets(run, *client, false));
  bool sound = true;
  for (const std::string& target : targets) {
    v1::VerifyRequest request;
    request.set_dimension(target);
    ASSIGN_OR_RETURN(const v1::VerifyResponse response, client->Verify(request));
    sound &= response.problems().empty();
    std::string text = absl::StrCat(target, ": ", WithCommas(response.members()), " members, ",
                                    WithCommas(response.versions()), " versions",
                                    response.problems().empty() ? ", sound\n" : "\n");
    for (const std::string& problem : response.problems())
      absl::StrAppend(&text, "  ", problem, "\n");
    RETURN_IF_ERROR(run.console.Print(run.flags.json ? JsonLine(response) : text));
  }
  return sound ? absl::OkStatus() : absl::DataLossError("verify found problems");
}

}  // namespace

Commands AdminCommands() { return {{"verify", RunVerify}}; }

}  // namespace dimkey
