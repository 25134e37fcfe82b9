FROM hearth.internal/python
WORKDIR /app
COPY . .
USER nobody
CMD ["python3", "-u", "app.py"]
