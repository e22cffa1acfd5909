// Starts CUDA on the stand-in, then tries twice to subscribe to CUPTI. Its exit status is CUPTI's answer.
void standin_run(const char *script);
int cuptiSubscribe(void **subscriber, void (*callback)(void), void *data);

static void ignore(void) {}

int main(void) {
  void *subscriber;
  standin_run("kernel k; sync");
  cuptiSubscribe(&subscriber, ignore, 0);
  return cuptiSubscribe(&subscriber, ignore, 0);
}
