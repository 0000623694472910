# From the repository's root:  docker build -f deploy/Dockerfile -t baton .
FROM golang:1.27-bookworm AS build
ENV CGO_ENABLED=0 GOTOOLCHAIN=auto
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=""
RUN go build -trimpath -ldflags "-X baton/internal/version.stamped=$VERSION" -o /out/baton ./cmd/baton

# The binary loads UCX, NIXL and MPI at run time, so it needs glibc's loader:
# it does not start on scratch or Alpine.
FROM debian:bookworm-slim
# More Debian packages, such as libucx0 for the UCX transport.
ARG PACKAGES=""
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates $PACKAGES \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o 65532 -g 65532 /cache
COPY --from=build /out/baton /usr/local/bin/baton
ENV HF_HOME=/cache/huggingface XDG_CACHE_HOME=/cache
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["baton"]
