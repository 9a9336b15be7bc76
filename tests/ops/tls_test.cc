// TLS and client certificates, against the real daemon.
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "tests/ops/support.h"

namespace dimkey {
namespace {

class Certificate {
 public:
  // For 127.0.0.1. Without an issuer, it is an authority.
  explicit Certificate(const std::string& name, const Certificate* issuer = nullptr,
                       time_t expiry = 4'000'000'000) {
    X509* const own = certificate_.get();
    X509_set_version(own, X509_VERSION_3);
    X509_gmtime_adj(X509_getm_notBefore(own), -3600);
    ASN1_TIME_set(X509_getm_notAfter(own), expiry);
    X509_set_pubkey(own, key_.get());
    X509_NAME_add_entry_by_txt(X509_get_subject_name(own), "CN", MBSTRING_UTF8,
                               reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
    X509_EXTENSION* const extension =
        issuer == nullptr
            ? X509V3_EXT_conf_nid(nullptr, nullptr, NID_basic_constraints, "critical,CA:TRUE")
            : X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, "IP:127.0.0.1");
    X509_add_ext(own, extension, -1);
    X509_EXTENSION_free(extension);
    if (issuer == nullptr) issuer = this;
    X509_set_issuer_name(own, X509_get_subject_name(issuer->certificate_.get()));
    X509_sign(own, issuer->key_.get(), EVP_sha256());

    FILE* file = fopen(pem().c_str(), "w");
    PEM_write_X509(file, own);
    fclose(file);
    file = fopen(key().c_str(), "w");
    PEM_write_PrivateKey(file, key_.get(), nullptr, nullptr, 0, nullptr, nullptr);
    fclose(file);
  }

  std::string pem() const { return directory_ / "pem"; }
  std::string key() const { return directory_ / "key"; }

 private:
  TempDir directory_;
  std::shared_ptr<EVP_PKEY> key_{EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free};
  std::shared_ptr<X509> certificate_{X509_new(), X509_free};
};

class Tls : public testing::Test {
 protected:
  // As Kubernetes does, by swapping a link.
  std::string Mount(const std::string& name, const std::string& file) {
    std::filesystem::create_symlink(file, directory_ / "link");
    std::filesystem::rename(directory_ / "link", directory_ / name);
    return directory_ / name;
  }

  void Start(Texts flags) {
    flags.insert(flags.end(), {"--tls-cert", Mount("cert", server_.pem()), "--tls-key",
                               Mount("key", server_.key()), "--schema",
                               WriteFile(directory_ / "schema", kOpsSchema)});
    daemon_.emplace(directory_ / "data", flags);
  }

  bool Reaches(const Credentials& credentials) {
    return Ok(Client::Connect(daemon_->address(), credentials, {.retry_for = {}}))
        ->GetStatus()
        .ok();
  }

  std::optional<double> Expiry() {
    return Metric(daemon_->metrics_port(), "dimkey_tls_certificate_expiry_timestamp_seconds");
  }

  TempDir directory_;
  const Certificate authority_{"authority"};
  const Certificate stranger_{"stranger"};
  const Certificate server_{"server", &authority_};
  std::optional<Daemon> daemon_;
};

TEST_F(Tls, TheCommandTakesItsCredentialsFromTheEnvironment) {
  Start({"--tokens", WriteFile(directory_ / "tokens", "root admin 0123456789abcdef")});
  const std::string token = "0123456789abcdef";
  EXPECT_TRUE(Reaches({.ca_file = authority_.pem(), .token = token}));
  EXPECT_FALSE(Reaches({.ca_file = authority_.pem()}));
  EXPECT_FALSE(Reaches({.ca_file = stranger_.pem(), .token = token}));
  EXPECT_FALSE(Reaches({.tls = true, .token = token}));
  EXPECT_FALSE(Reaches({.token = token}));
  Process status({"env", "DIMKEY_SERVER=" + daemon_->address(), "DIMKEY_TLS_CA=" + authority_.pem(),
                  "DIMKEY_TOKEN=" + token, Program("dimkey"), "status"});
  EXPECT_EQ(status.Wait(), 0) << status.output();
}

TEST_F(Tls, AClientCertificateIsCheckedAndNamesTheCaller) {
  Start({"--tls-client-ca", authority_.pem()});
  const Certificate good("etl-7", &authority_);
  const Certificate forged("etl-7", &stranger_);
  const Certificate expired("etl-7", &authority_, time(nullptr) - 60);
  EXPECT_FALSE(Reaches({.ca_file = authority_.pem()}));
  for (const Certificate* bad : {&forged, &expired}) {
    EXPECT_FALSE(
        Reaches({.ca_file = authority_.pem(), .cert_file = bad->pem(), .key_file = bad->key()}));
  }
  const CliResult upsert =
      Succeeds({"upsert", "customer", "-", "--json", "--server", daemon_->address(), "--tls-ca",
                authority_.pem(), "--tls-cert", good.pem(), "--tls-key", good.key()},
               "id,city\nC1,Oslo\n");
  EXPECT_THAT(upsert.out, testing::HasSubstr(R"("user":"etl-7")"));
}

TEST_F(Tls, CertificatesRotateWithoutARestart) {
  Start({"--tls-client-ca", Mount("ca", authority_.pem())});
  const Certificate old_client("old", &authority_);
  const Certificate new_client("new", &stranger_);
  const Certificate new_server("server", &stranger_, 3'000'000'000);
  const Credentials before{false, authority_.pem(), old_client.pem(), old_client.key()};
  const auto connected = Ok(Client::Connect(daemon_->address(), before));
  Ok(connected->GetStatus());
  EXPECT_EQ(Expiry(), 4'000'000'000);

  // Half way, the key is not the certificate's.
  Mount("cert", new_server.pem());
  EXPECT_EQ(Expiry(), 0);
  EXPECT_TRUE(Eventually([&] { return !Reaches(before); }));
  Mount("key", new_server.key());
  Mount("ca", stranger_.pem());
  EXPECT_TRUE(Eventually([&] {
    return Reaches({false, stranger_.pem(), new_client.pem(), new_client.key()});
  }));
  EXPECT_FALSE(Reaches({false, stranger_.pem(), old_client.pem(), old_client.key()}));
  EXPECT_EQ(Expiry(), 3'000'000'000);
  EXPECT_TRUE(connected->GetStatus().ok());
}

TEST_F(Tls, AKeyThatIsNotTheCertificatesStopsTheStart) {
  ServerOptions options;
  options.store.directory = directory_ / "data";
  options.tls = {server_.pem(), stranger_.key()};
  EXPECT_THAT(Server::Start(options), IsInvalid("is not the certificate's key"));
  options.tls = {server_.pem(), server_.key(), server_.key()};
  EXPECT_THAT(Server::Start(options), IsInvalid("--tls-client-ca"));
}

}  // namespace
}  // namespace dimkey
