// The server's certificate.
#pragma once

#include <grpcpp/security/server_credentials.h>

#include "core/base.h"
#include "server/server.h"

namespace dimkey {

// Credentials that follow the files as they change. Fails if the files are unusable now.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeServerCredentials(
    const TlsFiles& files);

// When the first certificate of the chain expires, in seconds since 1970. Fails if the files are
// unusable, in which case so are the credentials.
absl::StatusOr<int64_t> CertificateExpiry(const TlsFiles& files);

}  // namespace dimkey
