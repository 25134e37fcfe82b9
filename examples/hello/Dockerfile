FROM hearth.internal/python
WORKDIR /app
COPY app.py .
USER nobody
EXPOSE 8080
CMD ["python3", "app.py"]
