// Several clients at once. `./dev test tsan` runs these under ThreadSanitizer.
#include <atomic>
#include <deque>
#include <future>
#include <numeric>

#include "core/limits.h"
#include "tests/harness.h"

namespace dimkey {
namespace {

template <typename Work>
auto InParallel(int count, Work work) {
  std::vector<std::future<decltype(work(0))>> running;
  running.reserve(count);
  for (int i = 0; i < count; ++i) running.push_back(std::async(std::launch::async, work, i));
  std::vector<decltype(work(0))> results;
  results.reserve(count);
  for (auto& result : running) results.push_back(result.get());
  return results;
}

class Concurrency : public InEveryMode {
 protected:
  Concurrency() {
    store_.Apply(R"(
dimensions:
  - {name: d, key: [{name: k}], attributes: [{name: v}]}
  - {name: late, key: [{name: k}], on_unknown: infer}
facts:
  - name: f
    references: [{column: one, dimension: d, from: [a]}, {column: other, dimension: d, from: [b]}])");
    store_.Step();
  }

  v1::Load Put(const std::vector<Texts>& rows, const std::string& at) {
    v1::UpsertRequest request;
    request.mutable_options()->set_dimension("d");
    request.mutable_options()->set_at(at);
    *request.mutable_batch() = MakeRows({"k", "v"}, rows);
    return Ok(store_.client().Upsert(request)).report().load();
  }

  v1::ResolvedKeys Ask(const v1::LookupRequest& request) {
    return Ok(store_.client().Lookup(request)).result();
  }
};

TEST_P(Concurrency, TheSameChangeFromManyClientsIsOneVersion) {
  Put({{"K", "a"}}, "2001-01-01");
  const auto made = InParallel(6, [&](int) {
    const uint64_t versions = Put({{"K", "b"}}, "2002-01-01").counts().new_versions();
    EXPECT_THAT(Ask(MakeLookup("d", {"K"})).keys(), testing::ElementsAre(2));
    return versions;
  });
  EXPECT_THAT(made, testing::UnorderedElementsAre(1, 0, 0, 0, 0, 0));
}

TEST_P(Concurrency, RacingLoadersInferOneMemberEachPastAStalledStream) {
  grpc::ClientContext context;
  const auto stalled = store_.client().connection().stub().UpsertStream(&context);
  v1::UpsertStreamRequest step;
  step.mutable_options()->set_dimension("late");
  ASSERT_TRUE(stalled->Write(step));
  *step.mutable_batch() = MakeRows({"k"}, {{"key 0"}});
  ASSERT_TRUE(stalled->Write(step));

  const auto answers = InParallel(8, [&](int loader) {
    std::map<std::string, SurrogateKey> given;
    for (int batch = 0; batch < 10; ++batch) {
      Texts keys;
      for (int i = 0; i < 50; ++i)
        keys.push_back(absl::StrCat("key ", (loader * 13 + batch * 50 + i) % 500));
      const v1::ResolvedKeys result = Ask(MakeLookup("late", keys));
      for (int i = 0; i < 50; ++i) given[keys[i]] = result.keys(i);
    }
    return given;
  });
  EXPECT_THAT(answers, testing::Each(answers[0]));
  std::set<SurrogateKey> distinct;
  for (const auto& [key, surrogate] : answers[0]) distinct.insert(surrogate);
  EXPECT_EQ(distinct.size(), 500);
  EXPECT_EQ(Ok(store_.client().GetStatus()).dimensions(1).highest_key(), 500);

  step.mutable_commit()->set_rows(1);
  v1::UpsertStreamResponse response;
  ASSERT_TRUE(stalled->Write(step) && stalled->Read(&response));
  EXPECT_EQ(response.report().load().counts().inferred_filled(), 1);
  EXPECT_TRUE(stalled->Finish().ok());
}

// Each commit gives every member a new version, so a batch's keys say which commit it saw.
TEST_P(Concurrency, ABatchSeesOneCommittedState) {
  constexpr int kCount = 600;
  const auto put_all = [&](int round) {
    std::vector<Texts> rows(kCount);
    for (int i = 0; i < kCount; ++i)
      rows[i] = {absl::StrCat(i),
                 absl::StrCat(round, round % 8 == 7 ? std::string(2000, '.') : "")};
    return Put(rows, "").revision();
  };
  std::atomic<uint64_t> acknowledged = put_all(0);
  std::atomic<bool> done = false;
  v1::ResolveRequest request;
  request.set_fact("f");
  std::vector<Texts> facts(kCount);
  for (int i = 0; i < kCount; ++i) facts[i] = {absl::StrCat(i), absl::StrCat(i)};
  *request.mutable_columns() = MakeRows({"a", "b"}, facts).columns();

  InParallel(4, [&](int worker) {
    for (int round = 1; worker == 0 && round <= 24; ++round) acknowledged = put_all(round);
    if (worker == 0) done = true;
    while (!done) {
      const uint64_t at_least = acknowledged;
      const v1::ResolveResponse response = Ok(store_.client().Resolve(request));
      const uint64_t revision = response.references(0).revision();
      EXPECT_GE(revision, at_least);
      std::vector<SurrogateKey> expected(kCount);
      std::iota(expected.begin(), expected.end(), (revision - 2) * kCount + 1);
      for (const v1::ResolvedKeys& result : response.references()) {
        EXPECT_TRUE(std::equal(expected.begin(), expected.end(), result.keys().begin()));
      }
    }
    return 0;
  });
}

TEST_P(Concurrency, AFollowerGetsEachMissOnceAndInOrder) {
  constexpr uint64_t kRequests = 60;
  std::set<std::string> values;
  auto follower = std::async(std::launch::async, [&] {
    v1::ReadGarbageRequest request;
    request.set_follow(true);
    return store_.client().ReadGarbage(request, [&](const v1::ReadGarbageResponse& response) {
      for (const v1::GarbageRecord& record : response.records()) {
        EXPECT_EQ(record.offset(), values.size());
        values.insert(record.value());
      }
      return values.size() == kRequests ? absl::AbortedError("enough") : absl::OkStatus();
    });
  });
  // Every request is sent by two clients at about the same time, as a retry may be.
  InParallel(6, [&](int worker) {
    for (uint64_t i = worker / 2; i < kRequests; i += 3) {
      v1::LookupRequest request = MakeLookup("d", {absl::StrCat(i)});
      request.mutable_batch()->mutable_load()->set_id("load");
      request.mutable_batch()->set_number(i);
      Ask(request);
    }
    return 0;
  });
  EXPECT_THAT(follower.get(), Fails(absl::StatusCode::kAborted, "enough"));
  EXPECT_EQ(store_.Garbage().size(), kRequests);
}

TEST_P(Concurrency, AFollowerOfADimensionGetsEachCommit) {
  Put({{"K", "a"}, {"L", "a"}}, "");
  v1::ExportRequest request;
  request.set_dimension("d");
  request.set_since_revision(1);
  request.set_follow(true);
  Texts seen;
  const absl::Status ended =
      store_.client().Export(request, [&](const v1::ExportResponse& response) {
        seen.push_back(response.table().columns(0).data());
        Put({{"K", absl::StrCat(seen.size())}}, "");
        return seen.size() == 3 ? absl::AbortedError("enough") : absl::OkStatus();
      });
  EXPECT_THAT(ended, Fails(absl::StatusCode::kAborted, "enough"));
  EXPECT_EQ(seen, (Texts{"12", "13", "34"}));
}

TEST_P(Concurrency, FollowersAreLimited) {
  v1::ReadGarbageRequest request;
  request.set_follow(true);
  std::deque<grpc::ClientContext> contexts;
  std::vector<std::unique_ptr<grpc::ClientReader<v1::ReadGarbageResponse>>> readers;
  for (size_t i = 0; i <= kMaxFollowers; ++i) {
    readers.push_back(
        store_.client().connection().stub().ReadGarbage(&contexts.emplace_back(), request));
    v1::ReadGarbageResponse response;
    ASSERT_EQ(readers.back()->Read(&response), i < kMaxFollowers);
  }
  EXPECT_THAT(readers.back()->Finish(),
              Fails(absl::StatusCode::kResourceExhausted, "64 followers"));
  for (size_t i = 0; i < kMaxFollowers; ++i) {
    contexts[i].TryCancel();
    readers[i]->Finish();
  }
}

TEST_P(Concurrency, ASchemaChangeAbortsALoadThatBeganBeforeIt) {
  v1::UpsertOptions options;
  options.set_dimension("d");
  const auto result = store_.client().Upsert(options, [&](auto send) {
    // More than any window holds, so the server has begun once this is sent.
    for (int i = 0; i < 3; ++i)
      RETURN_IF_ERROR(
          send(MakeRows({"k", "v"}, std::vector<Texts>(20, {"K", std::string(500'000, 'v')}))));
    v1::ApplySchemaRequest request;
    *request.mutable_schema() = Ok(store_.client().GetSchema());
    request.mutable_schema()->mutable_dimensions(0)->mutable_attributes(0)->set_name("w");
    return store_.client().ApplySchema(request).status();
  });
  EXPECT_THAT(result, Fails(absl::StatusCode::kAborted, "changed during the load"));
}

INSTANTIATE_TEST_SUITE_P(All, Concurrency,
                         testing::Values(Mode::kIndexed, Mode::kCold, Mode::kRestarted,
                                         Mode::kEmbedded),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace dimkey
