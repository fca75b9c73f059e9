# docker build -t martetl .
# docker run --rm -v "$PWD:/project" -e MARTETL_URL martetl run
FROM python:3.12-slim

COPY pyproject.toml README.md /source/
COPY martetl /source/martetl
COPY config /source/config
COPY sql /source/sql
RUN pip install --no-cache-dir "/source[all,embedded]" && rm -r /source

WORKDIR /project
ENTRYPOINT ["martetl"]
CMD ["--help"]
