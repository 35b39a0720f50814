# Stock builds of large programs, for tests/programs.
FROM docker.io/library/python:3.12-slim-bookworm AS go
# Go listens with MPTCP since 1.24, which only the next Debian has.
RUN mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | sed -n 1p) \
 && echo "deb $mirror trixie main" >/etc/apt/sources.list.d/trixie.list \
 && apt-get update && apt-get download golang-1.24-go golang-1.24-src \
 && for package in *.deb; do dpkg-deb --extract "$package" /; done
COPY counter.go .
RUN CGO_ENABLED=0 /usr/lib/go-1.24/bin/go build -o /go-counter counter.go

FROM docker.io/library/python:3.12-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends chromium postgresql \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 1000 --create-home actor
RUN pip install --no-cache-dir --root-user-action=ignore --only-binary :all: \
      'jupyter-server==2.*' 'ipykernel==6.*' 'psycopg==3.*' 'websocket-client==1.*'
COPY --from=go /go-counter /usr/local/bin/
COPY checks /checks
ENV HOME=/home/actor
WORKDIR /home/actor
