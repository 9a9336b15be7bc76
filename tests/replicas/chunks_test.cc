#include "storage/replica/chunks.h"

#include "absl/strings/escaping.h"
#include "storage/format.h"
#include "tests/ops/support.h"

#include <random>

namespace dimkey {
namespace {

using Contents = std::map<std::string, std::optional<std::string>>;

Contents Unpack(const Texts& chunks) {
  const TempDir scratch;
  Unpacker unpacker(scratch.path());
  for (const std::string& chunk : chunks) Ok(unpacker.Add(chunk));
  Contents contents;
  const Transaction transaction = Ok(unpacker.Finish());
  for (const SortedEdits& edits : transaction.bulk) {
    std::string last;
    Ok(edits.generate([&](string_view key, std::optional<string_view> value) {
      EXPECT_LT(std::exchange(last, std::string(key)), key);
      contents[last] = value ? std::optional(std::string(*value)) : std::nullopt;
      return absl::OkStatus();
    }));
  }
  return contents;
}

TEST(Chunks, KeepTheLastEditOfEachKey) {
  for (int seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Texts chunks;
    Packer packer([&](std::string chunk) {
      chunks.push_back(std::move(chunk));
      return absl::OkStatus();
    });
    Contents expected;
    for (int i = 0, at = 0; i < 2000; ++i) {
      at = random() % 20 == 0 ? static_cast<int>(random() % 200) : at + 1;
      const KeyRange range{at % 50 < 40 ? Family::kLog : Family::kKeyed, at % 50 < 40 ? "e" : "r"};
      const std::string key = range.prefix + (at == 0 ? "" : keys::Number(at));
      std::optional<std::string>& value = expected[key] = std::nullopt;
      if (random() % 5 != 0)
        value.emplace(random() % 99 == 0 ? 300'000 : random() % 3, 'a' + i % 26);
      Ok(packer.Add(range, key, value));
    }
    chunks.push_back(packer.Finish());
    EXPECT_GT(chunks.size(), 1);
    EXPECT_TRUE(Unpack(chunks) == expected) << "seed " << seed;
  }
}

TEST(Chunks, HaveFixedBytesAndNoticeDamage) {
  Packer packer(nullptr);
  Ok(packer.Add({Family::kKeyed, "r"}, "ra", "xy"));
  Ok(packer.Add({Family::kKeyed, "r"}, "rb", std::nullopt));
  std::string chunk = packer.Finish();
  EXPECT_EQ(absl::BytesToHexString(chunk.substr(0, chunk.size() - 8)),
            "010172080000000103617879010062");
  chunk[9] ^= 1;
  const TempDir scratch;
  EXPECT_THAT(Unpacker(scratch.path()).Add(chunk), Fails(StatusCode::kDataLoss, "damaged"));
}

TEST(Streams, TellDimensionsApartWhateverTheirIds) {
  for (const StreamId stream : {-3, -2, -1, 0, 1, int{'d'}, int{'f'}, 256, 65'636}) {
    for (const KeyRange& range : RangesOf(stream)) {
      EXPECT_EQ(Ok(PlaceOf(IsGarbageStream(stream), range.family, range.prefix + "dddddd")).stream,
                stream);
    }
  }
  EXPECT_THAT(PlaceOf(false, Family::kLog, "z"), Fails(StatusCode::kInternal, "no stream"));
}

}  // namespace
}  // namespace dimkey
