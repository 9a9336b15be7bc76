#include "core/enums.h"

#include <vector>

#include <google/protobuf/descriptor.h>

namespace dimkey {

absl::Status CheckEnums(const google::protobuf::Message& message) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool repeated = field->is_repeated();
    for (int i = 0; i < (repeated ? reflection.FieldSize(message, field) : 1); ++i) {
      if (field->message_type() != nullptr) {
        RETURN_IF_ERROR(CheckEnums(repeated ? reflection.GetRepeatedMessage(message, field, i)
                                            : reflection.GetMessage(message, field)));
      } else if (field->enum_type() != nullptr) {
        const int value = repeated ? reflection.GetRepeatedEnumValue(message, field, i)
                                   : reflection.GetEnumValue(message, field);
        if (field->enum_type()->FindValueByNumber(value) == nullptr) {
          return Invalid(value, " is not a value of ", field->name());
        }
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace dimkey
