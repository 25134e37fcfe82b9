FROM hearth.internal/python
RUN useradd --create-home counter
USER counter
WORKDIR /home/counter
COPY app.py .
EXPOSE 8080 9000
CMD ["python3", "app.py"]
