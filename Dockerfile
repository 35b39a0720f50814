# The one image of unpin: operator, agent, and the idle program of workers and guards.
# Steps go from the least to the most often changed, so a change to Python code rebuilds one small layer.

FROM docker.io/library/python:3.12-slim-bookworm AS toolchain
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev make

FROM toolchain AS native
COPY native /src/native
# The patches are set apart so that no other change in native/ rebuilds CRIU.
RUN make -C /src/native install DESTDIR=/out \
 && mkdir /patches && find /src/native -path '*/criu-patches/*.patch' -exec cp {} /patches \;

FROM toolchain AS criu
RUN apt-get update && apt-get install -y --no-install-recommends patch pkg-config xz-utils \
      libprotobuf-dev libprotobuf-c-dev protobuf-c-compiler protobuf-compiler \
      libnl-3-dev libnet1-dev libcap-dev libselinux1-dev uuid-dev
COPY hack/build-criu /usr/local/bin/
COPY --from=native /patches /patches
# An archive of the CRIU release that build-criu pins. By default it comes from Debian, or else upstream.
ARG CRIU_URL=
RUN build-criu

FROM docker.io/library/python:3.12-slim-bookworm AS package
COPY requirements/build.txt /src/
RUN pip install --no-cache-dir --root-user-action=ignore --requirement /src/build.txt
COPY pyproject.toml README.md /src/
COPY operator /src/operator
RUN pip install --no-cache-dir --root-user-action=ignore --no-warn-script-location --no-index --no-deps \
      --no-build-isolation --root /out /src

FROM docker.io/library/python:3.12-slim-bookworm
# The base image has no bytecode, and a read-only root could keep none. pip compiles what it installs.
# libselinux, and so CRIU, takes SELinux to be off unless /etc/selinux/config exists.
RUN apt-get update \
 && apt-get install -y --no-install-recommends tini iproute2 nftables e2fsprogs \
      libprotobuf-c1 libnl-3-200 libnet1 libselinux1 libuuid1 \
 && rm -rf /var/lib/apt/lists/* \
 && install -D -m 644 /dev/null /etc/selinux/config \
 && python -m compileall -q -x '/(site-packages|test|idlelib|lib2to3)/' /usr/local/lib/python3.12
COPY requirements/runtime.txt /usr/local/share/unpin/requirements.txt
RUN pip install --no-cache-dir --root-user-action=ignore --only-binary :all: \
      --requirement /usr/local/share/unpin/requirements.txt
COPY --from=criu /out/usr/local /usr/local
COPY --from=native /out/usr/local /usr/local
COPY --from=package /out/usr/local /usr/local
# numpy would start a thread for each core, and nothing here does linear algebra.
ENV OPENBLAS_NUM_THREADS=1
CMD ["unpin", "--help"]
