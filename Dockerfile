FROM python:3.11-slim-bookworm AS build
# More packages for the image, such as aws-msk-iam-sasl-signer-python.
ARG PACKAGES=""
COPY . /source
RUN python -m venv /opt/ulara \
    && /opt/ulara/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source $PACKAGES
RUN /opt/ulara/bin/ulara compile

FROM python:3.11-slim-bookworm
# The base image has no bytecode, and a read-only container could not keep what it compiled.
RUN python -m compileall -q -x '/(test|tests|site-packages)/' /usr/local/lib/python3.11
RUN useradd --uid 10001 --create-home ulara
COPY --from=build /opt/ulara /opt/ulara
ENV PATH=/opt/ulara/bin:$PATH \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/ulara

ENTRYPOINT ["ulara"]
CMD ["--help"]
