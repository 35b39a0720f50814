# The first two steps are those of unpin's Dockerfile, so they come from the build cache.
FROM docker.io/library/python:3.12-slim-bookworm AS toolchain
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev make
COPY counter.c /
RUN gcc -static -O2 -Wall -Wextra -Werror -s -o /counter /counter.c

FROM scratch
COPY --from=toolchain /counter /counter
CMD ["/counter"]
