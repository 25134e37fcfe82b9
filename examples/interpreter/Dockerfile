FROM hearth.internal/python
RUN useradd --create-home analyst
USER analyst
WORKDIR /home/analyst
COPY kernel.py /opt/
CMD ["python3", "/opt/kernel.py"]
