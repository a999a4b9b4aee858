FROM python:3.13-slim

# The sandbox of workspaces. docs/workspaces.md says what it needs from Docker.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap \
    && rm -r /var/lib/apt/lists

COPY . /tmp/sayso
RUN pip install --no-cache-dir /tmp/sayso \
    && rm -r /tmp/sayso \
    && useradd --create-home sayso \
    && install -d -o sayso /data

USER sayso
ENV SAYSO_HOME=/data SAYSO_LOG_FORMAT=json SAYSO_LOG_LEVEL=info PYTHONUNBUFFERED=1
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["sayso"]
CMD ["serve", "--host", "0.0.0.0"]
