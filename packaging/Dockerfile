# From the repository's top: docker build -f packaging/Dockerfile -t countersign .
# The tests run its build step, but no image has been built from it.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY . .
RUN scripts/build /out

FROM debian:12-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /usr/local/bin/
USER 61001:61001
CMD ["countersign-broker", "serve"]
