# Build this with `make image`. Its context is the folder that hack/image-root fills, so it needs no
# base image.
FROM scratch
COPY root/ /
ARG VERSION=unknown
ARG REVISION=unknown
LABEL org.opencontainers.image.title="machinist" \
      org.opencontainers.image.description="Renders MachineConfigs, builds OS images, overrides pod resources and observes cluster config" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION"
ENV PATH=/usr/bin
# One heap, and large buffers mapped apart: memory goes back to the system after a burst.
ENV GLIBC_TUNABLES=glibc.malloc.arena_max=1:glibc.malloc.mmap_threshold=131072
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/usr/bin/machinist"]
CMD ["start"]
