# One image for the runner, the Prefect server, and Dask's scheduler and workers. Build it from the repository's root:
#   docker build -f deploy/Dockerfile -t rulloss .
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md /src/
COPY rulloss /src/rulloss
COPY storage /src/storage
COPY tasks /src/tasks
COPY flows /src/flows
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && rm -r /src \
    && useradd --create-home rulloss \
    && install -d -o rulloss -m 700 /store /keys

USER rulloss
WORKDIR /home/rulloss
ENV RULLOSS_STORE=/store DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
CMD ["rulloss", "run"]
