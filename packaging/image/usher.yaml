# This serves no caller. Mount a folder with your own usher.yaml at /etc/usher, and keep these lines.
version: 1
listen: 0.0.0.0:8080
storage: /var/lib/usher/usher.db
