#include "client/postgres/session.h"

#include <libpq-fe.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/display.h"

namespace dimkey {
namespace {

string_view OrEmpty(const char* text) { return text != nullptr ? text : ""; }

std::string OneLine(string_view text) {
  return absl::StrJoin(absl::StrSplit(text, absl::ByAnyChar(" \t\n"), absl::SkipEmpty()), " ");
}

// libpq's messages quote what it took for a host, port or database. If a password has a character
// that should have been escaped, that would be a piece of the password.
absl::Status CheckUrl(const std::string& url) {
  const std::unique_ptr<PQconninfoOption, void (*)(PQconninfoOption*)> options(
      PQconninfoParse(url.c_str(), nullptr), PQconninfoFree);
  bool sound = options != nullptr;
  for (const PQconninfoOption* option = options.get(); sound && option->keyword != nullptr;
       ++option) {
    const string_view keyword = option->keyword;
    if (keyword == "host" || keyword == "port" || keyword == "dbname") {
      sound = !absl::StrContains(OrEmpty(option->val), '@');
    }
  }
  if (sound) return absl::OkStatus();
  return Invalid("the PostgreSQL URL is not well formed; write characters such as @ and / in a ",
                 "password as %40 and %2F, or better put it in ~/.pgpass or PGPASSWORD");
}

// From a context such as "COPY sales, line 12, column qty: ...".
uint64_t CopyRowOf(string_view context) {
  const size_t at = context.find(", line ");
  uint64_t row = 0;
  if (!absl::StartsWith(context, "COPY ") || at == string_view::npos) return row;
  context.remove_prefix(at + 7);
  return absl::SimpleAtoi(context.substr(0, context.find_first_not_of("0123456789")), &row) ? row
                                                                                            : 0;
}

std::string TakeEscaped(char* escaped) {
  // Only text that is not UTF-8 has no escaped form, and then the statement must not parse.
  std::string text = escaped != nullptr ? escaped : "\"\"";
  PQfreemem(escaped);
  return text;
}

}  // namespace

bool IsPostgresUrl(string_view path) {
  return absl::StartsWith(path, "postgresql://") || absl::StartsWith(path, "postgres://");
}

absl::StatusOr<std::unique_ptr<PgSession>> PgSession::Connect(const std::string& url) {
  RETURN_IF_ERROR(CheckUrl(url));
  // The URL overrides what stands before it, and not what follows.
  const char* const keywords[] = {"fallback_application_name", "connect_timeout", "dbname",
                                  "client_encoding", nullptr};
  const char* const values[] = {"dimkey", std::getenv("PGCONNECT_TIMEOUT") != nullptr ? "" : "30",
                                url.c_str(), "UTF8", nullptr};
  std::unique_ptr<PgSession> session(new PgSession(PQconnectdbParams(keywords, values, 1)));
  PGconn* const connection = session->connection_;
  if (PQstatus(connection) != CONNECTION_OK) {
    return absl::UnavailableError("PostgreSQL: " + OneLine(PQerrorMessage(connection)));
  }
  PQsetNoticeProcessor(
      connection, [](void*, const char*) {}, nullptr);
  session->name_ = Printable(absl::StrCat("postgresql://", PQhost(connection), ":",
                                          PQport(connection), "/", PQdb(connection)));
  RETURN_IF_ERROR(session->Run(
      "SELECT set_config('DateStyle', 'ISO, YMD', false), set_config('TimeZone', 'UTC', false),"
      " set_config('IntervalStyle', 'iso_8601', false), set_config('extra_float_digits', '3', "
      "false),"
      " set_config('default_transaction_isolation', 'read committed', false)"));
  return session;
}

PgSession::~PgSession() { PQfinish(connection_); }

absl::Status PgSession::Check(const PGresult* result) {
  const ExecStatusType status = PQresultStatus(result);
  if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK || status == PGRES_COPY_IN ||
      status == PGRES_COPY_OUT) {
    if (!absl::SimpleAtoi(PQcmdTuples(const_cast<PGresult*>(result)), &rows_changed_))
      rows_changed_ = 0;
    return absl::OkStatus();
  }
  const auto field = [&](int code) { return OrEmpty(PQresultErrorField(result, code)); };
  error_code_ = std::string(field(PG_DIAG_SQLSTATE));
  const string_view context = field(PG_DIAG_CONTEXT);
  error_row_ = CopyRowOf(context);
  std::string message =
      OneLine(error_code_.empty() ? PQerrorMessage(connection_) : field(PG_DIAG_MESSAGE_PRIMARY));
  if (const size_t at = context.find(", column "); error_row_ > 0 && at != string_view::npos) {
    absl::StrAppend(&message, " (", context.substr(at + 2, context.find(':', at) - at - 2), ")");
  }
  if (const string_view detail = field(PG_DIAG_MESSAGE_DETAIL); !detail.empty()) {
    absl::StrAppend(&message, "; ", absl::StripSuffix(OneLine(detail.substr(0, 400)), "."));
  }
  message = "PostgreSQL: " + ValidText(message);
  return PQstatus(connection_) == CONNECTION_OK ? Refused(message)
                                                : absl::UnavailableError(message);
}

absl::StatusOr<PgSession::Result> PgSession::Execute(const std::string& sql,
                                                     const Values& parameters) {
  std::vector<const char*> values;
  std::vector<int> sizes;
  for (const std::string& value : parameters) {
    values.push_back(value.data());
    sizes.push_back(static_cast<int>(value.size()));
  }
  const std::vector<int> binary(parameters.size(), 1);
  // Unlike PQexec, this refuses a second statement.
  Result result(PQexecParams(connection_, sql.c_str(), static_cast<int>(values.size()), nullptr,
                             values.data(), sizes.data(), binary.data(), 1),
                PQclear);
  RETURN_IF_ERROR(Check(result.get()));
  return result;
}

absl::StatusOr<PgSession::Rows> PgSession::Query(const std::string& sql, const Values& parameters) {
  ASSIGN_OR_RETURN(const Result result, Execute(sql, parameters));
  Rows rows(PQntuples(result.get()));
  for (int row = 0; row < std::ssize(rows); ++row) {
    for (int i = 0; i < PQnfields(result.get()); ++i) {
      rows[row].emplace_back(PQgetvalue(result.get(), row, i), PQgetlength(result.get(), row, i));
    }
  }
  return rows;
}

absl::StatusOr<std::vector<PgSession::Field>> PgSession::FieldsOf(const std::string& sql) {
  Result result(PQprepare(connection_, "", sql.c_str(), 0, nullptr), PQclear);
  RETURN_IF_ERROR(Check(result.get()));
  result.reset(PQdescribePrepared(connection_, ""));
  RETURN_IF_ERROR(Check(result.get()));
  std::vector<Field> fields;
  fields.reserve(PQnfields(result.get()));
  for (int i = 0; i < PQnfields(result.get()); ++i) {
    fields.push_back({PQfname(result.get(), i), PQftype(result.get(), i), PQfmod(result.get(), i)});
  }
  return fields;
}

std::string PgSession::Identifier(string_view name) const {
  return TakeEscaped(PQescapeIdentifier(connection_, name.data(), name.size()));
}

std::string PgSession::Identifiers(const Values& names, const char* prefix) const {
  return absl::StrJoin(names, ", ", [&](std::string* out, const std::string& name) {
    absl::StrAppend(out, prefix, Identifier(name));
  });
}

std::string PgSession::Literal(string_view text) const {
  return TakeEscaped(PQescapeLiteral(connection_, text.data(), text.size()));
}

absl::Status PgSession::Drain() {
  absl::Status status;
  while (const Result result{PQgetResult(connection_), PQclear}) {
    if (status.ok()) status = Check(result.get());
    if (PQresultStatus(result.get()) == PGRES_COPY_IN) return Check(nullptr);
  }
  return status;
}

absl::Status PgSession::PutCopy(string_view bytes) {
  if (PQputCopyData(connection_, bytes.data(), static_cast<int>(bytes.size())) == 1)
    return absl::OkStatus();
  // The server may have ended the COPY with an error of its own.
  absl::Status ended = Drain();
  return ended.ok() ? Check(nullptr) : ended;
}

absl::Status PgSession::EndCopy() {
  const bool sent = PQputCopyEnd(connection_, nullptr) == 1;
  RETURN_IF_ERROR(Drain());
  return sent ? absl::OkStatus() : Check(nullptr);
}

absl::StatusOr<bool> PgSession::GetCopy(std::string& out) {
  char* row = nullptr;
  const int size = PQgetCopyData(connection_, &row, 0);
  if (size > 0) {
    out.append(row, size);
    PQfreemem(row);
    return true;
  }
  RETURN_IF_ERROR(size == -1 ? Drain() : Check(nullptr));
  return false;
}

}  // namespace dimkey
