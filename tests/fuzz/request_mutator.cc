#include "tests/fuzz/request_mutator.h"

#include <google/protobuf/text_format.h>

#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "dimkey/v1/service.pb.h"
#include "tests/fuzz/require.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace dimkey {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr string_view kBetweenMessages = "|--|";

const google::protobuf::ServiceDescriptor& Api() {
  return *v1::GetStatusRequest::descriptor()->file()->service(0);
}

FuzzedCall MakeCall(const char* method, std::initializer_list<const char*> texts) {
  FuzzedCall call{Api().FindMethodByName(method)};
  for (const char* text : texts) {
    const std::unique_ptr<Message> message = call.Parse("");
    Require(google::protobuf::TextFormat::ParseFromString(text, message.get()), text, " parses");
    call.messages.push_back(message->SerializeAsString());
  }
  return call;
}

std::string MutateBytes(std::string bytes, size_t max_size) {
  const size_t size = bytes.size();
  bytes.resize(std::max(size, max_size));
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

template <typename T>
T MutateNumber(T value) {
  LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(&value), sizeof value, sizeof value);
  return value;
}

// Sets, changes, adds or clears one field, at any depth.
void MutateField(Message& message, std::minstd_rand& random) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  if (type.field_count() == 0) return;
  const google::protobuf::Reflection& fields = *message.GetReflection();
  std::vector<const FieldDescriptor*> present;
  fields.ListFields(message, &present);
  const FieldDescriptor* field = present.empty() || random() % 3 == 0
                                     ? type.field(static_cast<int>(random() % type.field_count()))
                                     : present[random() % present.size()];
  if (random() % 16 == 0) return fields.ClearField(&message, field);
  const bool repeated = field->is_repeated();
  const int size = repeated ? fields.FieldSize(message, field) : 0;
  const bool add = size == 0 || random() % 8 == 0;
  const int i = add ? 0 : static_cast<int>(random() % size);

#define DIMKEY_MUTATE(Type, mutate)                                                     \
  if (!repeated)                                                                        \
    return fields.Set##Type(&message, field, mutate(fields.Get##Type(message, field))); \
  if (add) return fields.Add##Type(&message, field, mutate({}));                        \
  return fields.SetRepeated##Type(&message, field, i,                                   \
                                  mutate(fields.GetRepeated##Type(message, field, i)))

  const auto text = [](const std::string& old) { return MutateBytes(old, old.size() + 32); };
  const auto choice = [&](int) { return static_cast<int>(random() % 10) - 1; };
  const auto flip = [](bool old) { return !old; };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      DIMKEY_MUTATE(Int32, MutateNumber<int32_t>);
    case FieldDescriptor::CPPTYPE_INT64:
      DIMKEY_MUTATE(Int64, MutateNumber<int64_t>);
    case FieldDescriptor::CPPTYPE_UINT32:
      DIMKEY_MUTATE(UInt32, MutateNumber<uint32_t>);
    case FieldDescriptor::CPPTYPE_UINT64:
      DIMKEY_MUTATE(UInt64, MutateNumber<uint64_t>);
    case FieldDescriptor::CPPTYPE_FLOAT:
      DIMKEY_MUTATE(Float, MutateNumber<float>);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      DIMKEY_MUTATE(Double, MutateNumber<double>);
    case FieldDescriptor::CPPTYPE_BOOL:
      DIMKEY_MUTATE(Bool, flip);
    case FieldDescriptor::CPPTYPE_ENUM:
      DIMKEY_MUTATE(EnumValue, choice);
    case FieldDescriptor::CPPTYPE_STRING:
      DIMKEY_MUTATE(String, text);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      if (!repeated) return MutateField(*fields.MutableMessage(&message, field), random);
      return MutateField(add ? *fields.AddMessage(&message, field)
                             : *fields.MutableRepeatedMessage(&message, field, i),
                         random);
  }
#undef DIMKEY_MUTATE
}

std::string MutateInput(const std::string& input, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  if (input.empty() || random() % 50 == 0) {
    return ValidCalls()[random() % ValidCalls().size()].Encode();
  }
  FuzzedCall call = FuzzedCall::Decode(input);
  std::string& bytes = call.messages[random() % call.messages.size()];
  const std::unique_ptr<Message> message = call.Parse(bytes);
  if (!message || random() % 4 == 0) return MutateBytes(input, max_size);
  MutateField(*message, random);
  bytes = message->SerializeAsString();
  return call.Encode();
}

}  // namespace

FuzzedCall FuzzedCall::Decode(string_view input) {
  return {Api().method(static_cast<uint8_t>(input[0]) % Api().method_count()),
          absl::StrSplit(input.substr(1), kBetweenMessages)};
}

std::string FuzzedCall::Encode() const {
  return static_cast<char>(method->index()) + absl::StrJoin(messages, kBetweenMessages);
}

std::unique_ptr<Message> FuzzedCall::Parse(const std::string& bytes) const {
  std::unique_ptr<Message> message(google::protobuf::MessageFactory::generated_factory()
                                       ->GetPrototype(method->input_type())
                                       ->New());
  return message->ParseFromString(bytes) ? std::move(message) : nullptr;
}

const std::vector<FuzzedCall>& ValidCalls() {
  static const auto* const calls = new std::vector<FuzzedCall>{
      MakeCall("ApplySchema", {R"(schema {
        time_zone: "Europe/Oslo"
        dimensions {
          name: "c" key { name: "k" ignore: [IGNORE_CASE, IGNORE_ACCENTS] }
          attributes { name: "a" }
          attributes { name: "b" scd: SCD_1 type: VALUE_TYPE_DECIMAL }
          attributes { name: "was" previous_of: "a" }
          special_members { surrogate_key: -2 label: "None" matches: "N/A" }
        }
        dimensions {
          name: "p" key { name: "k" } key { name: "n" type: VALUE_TYPE_INTEGER }
          attributes { name: "a" scd: SCD_0 type: VALUE_TYPE_TIMESTAMP }
          on_unknown: ON_UNKNOWN_INFER
        }
        dimensions { name: "i" key { name: "k" } attributes { name: "a" } }
        dimensions { name: "d" calendar { from: "2024-01-01" to: "2024-01-09" } }
        facts {
          name: "f" id: "n" event_time: "t"
          references { column: "c_key" dimension: "c" from: "k" }
          references { column: "p_key" dimension: "p" from: ["k", "n"] }
          references { column: "d_key" dimension: "d" from: "t" }
        }
      })"}),
      MakeCall("Upsert", {R"(
        options { dimension: "c" at: "2024-01-02" snapshot {} max_rejects_percent: 50 }
        batch {
          columns { name: "k" strings: ["A", "B", "Å1"] }
          columns { name: "a" offsets: "\0\0\0\0\1\0\0\0\1\0\0\0\3\0\0\0" data: "xyz" validity: "\5" }
          columns { name: "b" integers: [1, 2, 3] }
        })"}),
      MakeCall("Upsert", {R"(
        options {
          dimension: "i"
          adopt { surrogate_column: "s" from_column: "from" to_column: "to" }
        }
        batch {
          columns { name: "s" integers: [5, 9] }
          columns { name: "k" strings: ["A", "A"] }
          columns { name: "a" strings: ["x", "y"] }
          columns { name: "from" strings: ["2024-01-01", "2024-01-05"] }
          columns { name: "to" strings: ["2024-01-05", "9999-12-31"] }
        })"}),
      MakeCall("UpsertStream", {R"(options {
                                  dimension: "c" load { id: "feed" } partial: true
                                  time_column: "t" sequence_column: "s" op_column: "op"
                                })",
                                R"(batch {
                                  rows { each: [2, 4] }
                                  columns { name: "k" strings: ["A", "B"] }
                                  columns { name: "a" strings: ["w", ""] }
                                  columns { name: "t" strings: ["2024-01-04 10:00", "5 Jan 2024"] }
                                  columns { name: "s" integers: [1, 2] }
                                  columns { name: "op" strings: ["U", "D"] }
                                })",
                                "commit { rows: 2 }"}),
      MakeCall("ListRestatements", {R"(dimension: "c" load_id: "feed")"}),
      MakeCall("Undo", {R"(dimension: "c" load_id: "feed")"}),
      MakeCall("AddAlias", {R"(dimension: "c" value: "AA" key: "A")"}),
      MakeCall("Lookup", {R"(
        dimension: "c"
        keys { offsets: "\0\0\0\0\1\0\0\0\4\0\0\0\5\0\0\0" data: "aN/AZ" validity: "\7" }
        times { integers: [1704067200, 1704412800, 0] unit: EPOCH_UNIT_S })"}),
      MakeCall("Resolve", {R"(
        fact: "f" batch { load { id: "facts" source: "f.csv" } number: 1 rows { first: 2 } }
        columns { name: "k" strings: ["A", "Q"] }
        columns { name: "n" integers: [1, 2] }
        columns { name: "t" strings: ["2024-01-03", "never"] })"}),
      MakeCall("ResolveStream", {R"(request {
        fact: "f"
        columns { name: "k" strings: "B" }
        columns { name: "n" strings: "7.0" }
        columns { name: "t" integers: 1704240000000 unit: EPOCH_UNIT_MS }
      })"}),
      MakeCall("Upsert", {R"(
        options { dimension: "p" }
        batch {
          columns { name: "k" strings: "A" }
          columns { name: "n" strings: "1" }
          columns { name: "a" strings: "2024-01-03T10:00:00Z" }
        })"}),
      MakeCall("PutMemo", {R"(
        watermark { target: "f" source: "s" destination: "t" follows: 0 memo_id: 7 } data: "m")"}),
      MakeCall("CommitFactLoad", {R"(
        fact: "f" load { id: "facts" } input_digest: "digest" counts { rows: 2 }
        references { column: "c_key" dimension: "c" misses: 1 }
        watermark {
          source: "s" destination: "t" column: "n" value: "2" follows: 0 memo_id: 7 memo_parts: 1
        })"}),
      MakeCall("GetWatermark", {R"(target: "f" source: "s" destination: "t")"}),
      MakeCall("GetMemo", {R"(watermark { target: "f" source: "s" destination: "t" memo_id: 7 })"}),
      MakeCall("GetLoad", {R"(target: "f" load_id: "facts")"}),
      MakeCall("GetSchema", {R"(fact: "f" columns: ["K", "n", "t"])"}),
      MakeCall("ApplySchema", {R"(dry_run: true yaml: "dimensions:\n"
        "- {name: y, key: [{name: k, ignore: [case]}], attributes: [{name: a, scd: 1}]}\n")"}),
      MakeCall("GetHistory", {R"(dimension: "p" key: ["A", "1"])"}),
      MakeCall("Export", {R"(dimension: "c" since_revision: 1)"}),
      MakeCall("ListLoads", {R"(target: "c")"}),
      MakeCall("ReadGarbage", {"cursor: 1"}),
      MakeCall("ReportGarbage", {R"(dimension: "c" limit: 2 hints: true since { seconds: 1 })"}),
      MakeCall("DismissGarbage", {R"(dimension: "c" value: "Z")"}),
      MakeCall("Erase", {R"(dimension: "c" keys { strings: ["Å1", "Q"] })"}),
      MakeCall("ResumeKeys", {"gap: 1"}),
  };
  return *calls;
}

}  // namespace dimkey

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  char* const bytes = reinterpret_cast<char*>(data);
  return dimkey::MutateInput({bytes, size}, max_size, seed).copy(bytes, max_size);
}
