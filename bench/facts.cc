// `dimkey load` from CSV to CSV: its time, and its memory for a small and a large file.
#include <unistd.h>

#include <fstream>
#include <random>

#include "bench/bench.h"

namespace dimkey {
namespace {

constexpr size_t kCustomers = 1'000'000;
constexpr size_t kProducts = 50'000;

constexpr char kShopSchema[] = R"(
dimensions:
  - {name: customer, key: [{name: customer_id}], attributes: [{name: city}]}
  - {name: product, key: [{name: product_id, type: integer}]}
  - {name: day, calendar: {from: 2020-01-01, to: 2029-12-31}}
facts:
  - name: sales
    id: [order_id]
    event_time: sold_at
    references:
      - {column: customer_key, dimension: customer, from: [customer_id]}
      - {column: product_key, dimension: product, from: [product_id]}
      - {column: day_key, dimension: day, from: [sold_at]}
)";

// Calls emit(fact, keys) for each line: the fact as it goes in, and what a load must append.
// Every fifth customer has a second version from July.
template <typename Emit>
void ForEachSale(size_t rows, Emit emit) {
  emit("order_id,sold_at,customer_id,product_id,quantity,amount,channel",
       ",customer_key,product_key,day_key");
  std::mt19937_64 random(rows);
  for (size_t i = 0; i < rows; ++i) {
    const uint64_t customer = random() % (kCustomers + kCustomers / 100);
    const uint64_t product = random() % kProducts;
    const uint64_t month = 1 + random() % 12;
    const uint64_t day = 1 + random() % 28;
    const uint64_t second = random() % 86400;
    const uint64_t known = customer % 5 == 0 && month >= 7 ? kCustomers + customer / 5 : customer;
    emit(absl::StrFormat("%d,2024-%02d-%02d %02d:%02d:%02d,%s,%d,%d,%d.%02d,online", 10'000'000 + i,
                         month, day, second / 3600, second / 60 % 60, second % 60, KeyOf(customer),
                         700'000 + product, 1 + i % 9, second % 1000, second % 100),
         absl::StrFormat(",%d,%d,2024%02d%02d",
                         customer < kCustomers ? static_cast<int64_t>(known) + 1 : -1, product + 1,
                         month, day));
  }
}

void LoadAndCheck(const TempDir& directory, size_t rows, const std::vector<std::string>& store,
                  const char* how) {
  const std::string in = directory / absl::StrCat(rows, ".csv");
  const std::string out = directory / "out.csv";
  if (!std::filesystem::exists(in)) {
    std::ofstream file(in);
    ForEachSale(rows, [&](const std::string& fact, const std::string&) { file << fact << '\n'; });
    file.close();
    sync();
  }
  // `time` is a small parent: a child's peak memory starts from that of the process that forked it.
  std::vector<std::string> command = {
      "time", "-f", "peak %M", Program("dimkey"), "load", "sales", in, "--out", out};
  command.insert(command.end(), store.begin(), store.end());
  std::vector<double> times;
  double peak = 0;
  for (int round = 0; round < 3; ++round) {
    std::filesystem::remove(out);
    times.push_back(Seconds([&] {
      Process load(command);
      Require(load.Wait() == 0, "the load failed");
      peak =
          std::max(peak, std::stod(load.output().substr(load.output().rfind("peak ") + 5)) * 1024);
    }));
  }
  std::ifstream file(out);
  std::string line;
  ForEachSale(rows, [&](const std::string& fact, const std::string& keys) {
    if (!std::getline(file, line) || line != fact + keys) Require(false, "wrong fact: " + line);
  });
  absl::PrintF("  %-9s %9d facts, %4d MB  %6.2f s  %4.0f MB peak memory\n", how, rows,
               std::filesystem::file_size(in) / 1'000'000, Median(times), peak / 1e6);
}

}  // namespace

void BenchFacts() {
  absl::PrintF(
      "facts: CSV to CSV, three references, one as of its time, 1%% unknown; median of 3\n");
  const TempDir directory;
  {
    const Daemon daemon(directory / "data");
    Client client(daemon.address());
    Apply(client, kShopSchema);
    Must(client.Upsert(MakeUpsert("product", {"product_id"}, kProducts,
                                  [](size_t i, auto add) { add(700'000 + i); })));
    for (const size_t stride : {1, 5}) {
      v1::UpsertRequest request = MakeUpsert("customer", {"customer_id", "city"},
                                             kCustomers / stride, [&](size_t i, auto add) {
                                               add(KeyOf(i * stride));
                                               add(stride);
                                             });
      if (stride > 1) request.mutable_options()->set_at("2024-07-01");
      Must(client.Upsert(request));
    }
    for (const size_t rows : {100'000, 10'000'000})
      LoadAndCheck(directory, rows, {"--server", daemon.address()}, "--server");
  }
  for (const size_t rows : {100'000, 10'000'000})
    LoadAndCheck(directory, rows, {"--data", directory / "data"}, "--data");
}

}  // namespace dimkey
