FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/ulara \
    && /opt/ulara/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home ulara
COPY --from=build /opt/ulara /opt/ulara
ENV PATH=/opt/ulara/bin:$PATH \
    NUMBA_CACHE_DIR=/home/ulara/kernels \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/ulara

# Compiles the kernels. The cache stays writable because another processor needs its own.
RUN ulara demo

ENTRYPOINT ["ulara"]
CMD ["--help"]
