#include "server/access.h"

#include <grpc/grpc_security_constants.h>
#include <openssl/crypto.h>

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/normalise.h"
#include "core/small_file.h"
#include "server/log.h"

namespace dimkey {
namespace {

constexpr size_t kMinTokenBytes = 16;
constexpr auto kTokenFileAge = std::chrono::milliseconds(200);
constexpr std::pair<const char*, Role> kRoleNames[] = {
    {"load", kLoadRole}, {"write", kWriteRole}, {"admin", kAdminRole}};

// The name in a verified client certificate, if there is one.
std::string CertifiedName(const grpc::ServerContextBase& context) {
  const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
  if (!peer || !peer->IsPeerAuthenticated()) return "";
  std::vector<grpc::string_ref> names = peer->FindPropertyValues(GRPC_X509_CN_PROPERTY_NAME);
  if (names.empty()) names = peer->GetPeerIdentity();
  if (names.empty()) return "";
  const std::string name = ValidText({names[0].data(), names[0].size()});
  // A cut may leave three bytes of a character, each of which is spelled out in four.
  return name.size() <= kMaxNameBytes ? name : ValidText(name.substr(0, kMaxNameBytes - 12));
}

}  // namespace

uint8_t RolesFor(string_view method) {
  constexpr uint8_t kEither = kLoadRole | kWriteRole;
  static const auto& roles = *new absl::flat_hash_map<string_view, uint8_t>{
      {"GetSchema", kEither},        {"GetStatus", kEither},         {"ListLoads", kEither},
      {"Lookup", kEither},           {"ListRestatements", kEither},  {"ReadGarbage", kEither},
      {"ReportGarbage", kEither},    {"Resolve", kLoadRole},         {"ResolveStream", kLoadRole},
      {"CommitFactLoad", kLoadRole}, {"Upsert", kWriteRole},         {"UpsertStream", kWriteRole},
      {"Undo", kWriteRole},          {"AddAlias", kWriteRole},       {"Export", kWriteRole},
      {"GetHistory", kWriteRole},    {"DismissGarbage", kWriteRole}, {"GetLoad", kEither},
      {"GetWatermark", kEither},     {"GetMemo", kEither},           {"PutMemo", kEither}};
  const auto found = roles.find(method);
  return kAdminRole | (found == roles.end() ? 0 : found->second);
}

absl::StatusOr<std::unique_ptr<Access>> Access::Open(std::string token_file, spdlog::logger& log) {
  std::unique_ptr<Access> access(new Access(std::move(token_file), log));
  if (!access->path_.empty()) RETURN_IF_ERROR(access->Parse(ReadSmallFile(access->path_)));
  return access;
}

// No message quotes the line: any word of a wrong one may be a token.
absl::Status Access::AddLine(string_view line) {
  std::vector<string_view> words =
      absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
  words.erase(std::find_if(words.begin(), words.end(), [](string_view w) { return w[0] == '#'; }),
              words.end());
  if (words.empty()) return absl::OkStatus();
  if (words.size() != 3) return Invalid("expected NAME ROLE[,ROLE] TOKEN");
  if (words[0].size() > kMaxNameBytes || !IsUtf8(words[0])) {
    return Invalid("a name is at most ", kMaxNameBytes, " bytes of UTF-8");
  }
  Token token{std::string(words[2]), {std::string(words[0])}};
  for (const string_view name : absl::StrSplit(words[1], ',')) {
    const auto* role = std::find_if(std::begin(kRoleNames), std::end(kRoleNames),
                                    [&](const auto& known) { return name == known.first; });
    if (role == std::end(kRoleNames)) return Invalid("the roles are load, write and admin");
    token.caller.roles |= role->second;
  }
  if (token.secret.size() < kMinTokenBytes ||
      !std::all_of(token.secret.begin(), token.secret.end(), absl::ascii_isgraph)) {
    return Invalid("a token has at least ", kMinTokenBytes, " characters, all of them ASCII");
  }
  for (const Token& other : tokens_) {
    if (other.secret == token.secret) return Invalid("an earlier line has the same token");
  }
  tokens_.push_back(std::move(token));
  return absl::OkStatus();
}

absl::Status Access::Parse(const absl::StatusOr<std::string>& text) {
  text_ = text;
  tokens_.clear();
  RETURN_IF_ERROR(text.status());
  absl::Status status;
  int number = 0;
  for (const string_view line : absl::StrSplit(*text, '\n')) {
    status.Update(Within(DescribeRow(path_, ++number), AddLine(line)));
  }
  if (tokens_.empty()) status.Update(Invalid(Printable(path_), " has no token"));
  return status;
}

// Keeping the old tokens when the new file has a mistake would keep a revoked one alive.
void Access::Refresh() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_read_) return;
  next_read_ = now + kTokenFileAge;
  const absl::StatusOr<std::string> text = ReadSmallFile(path_);
  if (text == text_) return;
  const absl::Status status = Parse(text);
  Log(log_, status.ok() ? spdlog::level::info : spdlog::level::err, "tokens_read",
      {{"tokens", tokens_.size()}, {"error", status.message()}});
}

absl::StatusOr<Caller> Access::Identify(const grpc::ServerContextBase& context) {
  if (path_.empty()) return Caller{CertifiedName(context), kAdminRole};
  constexpr string_view kScheme = "Bearer ";
  const auto header = context.client_metadata().find("authorization");
  string_view given;
  if (header != context.client_metadata().end()) {
    given = {header->second.data(), header->second.size()};
  }
  if (!absl::StartsWithIgnoreCase(given, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs a bearer token; give --token-file or set DIMKEY_TOKEN");
  }
  given.remove_prefix(kScheme.size());
  const std::lock_guard lock(mutex_);
  Refresh();
  if (tokens_.empty()) return absl::UnavailableError("the server's file of tokens is unusable");
  for (const Token& token : tokens_) {
    if (token.secret.size() == given.size() &&
        CRYPTO_memcmp(token.secret.data(), given.data(), given.size()) == 0) {
      return token.caller;
    }
  }
  return absl::UnauthenticatedError("the server does not know this token");
}

absl::Status CheckRole(const Caller& caller, string_view method) {
  const uint8_t enough = RolesFor(method);
  if ((caller.roles & enough) != 0) return absl::OkStatus();
  std::vector<string_view> names;
  for (const auto& [name, role] : kRoleNames) {
    if ((enough & role) != 0) names.emplace_back(name);
  }
  return absl::PermissionDeniedError(absl::StrCat(method, " needs the role ",
                                                  absl::StrJoin(names, " or "), ", which ",
                                                  Quoted(caller.name), " does not have"));
}

}  // namespace dimkey
