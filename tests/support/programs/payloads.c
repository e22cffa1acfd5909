// Annotations with extended payloads, in each way that NVTX can attach one.
#include <nvtx3/nvToolsExtPayload.h>
#include <stddef.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define TYPE(name) NVTX_PAYLOAD_ENTRY_TYPE_##name

static nvtxDomainHandle_t domain;

static uint64_t add_schema(const nvtxPayloadSchemaEntry_t *entries, size_t count, size_t size, uint64_t id) {
  nvtxPayloadSchemaAttr_t schema = {
      .fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                   NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE |
                   (id ? NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID : 0),
      .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
      .entries = entries,
      .numEntries = count,
      .payloadStaticSize = size,
      .schemaId = id,
  };
  return nvtxPayloadSchemaRegister(domain, &schema);
}

// As NCCL does it: ids of the library's choosing, an enumeration, and the payload in the attributes.
static void collective(void) {
  const uint64_t operation_id = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START, schema_id = operation_id + 1;
  nvtxPayloadEnum_t operations[] = {{"Sum", 0, 0}, {"Max", 2, 0}};
  nvtxPayloadEnumAttr_t enumeration = {
      .fieldMask = NVTX_PAYLOAD_ENUM_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_ENUM_ATTR_FIELD_NUM_ENTRIES |
                   NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE | NVTX_PAYLOAD_ENUM_ATTR_FIELD_SCHEMA_ID,
      .entries = operations,
      .numEntries = COUNT(operations),
      .sizeOfEnum = sizeof(int),
      .schemaId = operation_id,
  };
  nvtxPayloadEnumRegister(domain, &enumeration);
  struct reduce {
    uint64_t communicator;
    size_t bytes;
    int operation;
  } reduce = {0xfedcba9876543210, 4096, 2};
  nvtxPayloadSchemaEntry_t entries[] = {
      {.type = TYPE(UINT64), .name = "communicator"},
      {.type = TYPE(SIZE), .name = "Message size [bytes]", .offset = offsetof(struct reduce, bytes)},
      {.type = operation_id, .name = "operation", .offset = offsetof(struct reduce, operation)},
  };
  add_schema(entries, COUNT(entries), sizeof(reduce), schema_id);
  nvtxEventAttributes_t attributes = {
      .version = NVTX_VERSION,
      .size = sizeof(attributes),
      .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
      .message.registered = nvtxDomainRegisterStringA(domain, "AllReduce"),
  };
  nvtxPayloadData_t data[] = {{schema_id, sizeof(reduce), &reduce}};
  attributes.payloadType = NVTX_PAYLOAD_TYPE_EXT;
  attributes.reserved0 = COUNT(data);
  attributes.payload.ullValue = (uintptr_t)data;
  nvtxDomainRangePushEx(domain, &attributes);
  nvtxDomainRangePop(domain);
}

// No offsets are given, so the tool must lay the struct out as the compiler did.
static void laid_out(void) {
  struct point {
    double x;
    char tag;
  };
  struct {
    const char *message;
    int8_t small;
    struct point points[2];
    char label[6];
    float ratio;
    nvtxStringHandle_t registered;
    int hidden;
    uint32_t color;
  } shape = {"shape", -3,        {{1.5, 1}, {2.5, 2}}, "abc", 0.25f, nvtxDomainRegisterStringA(domain, "known"),
             9,       0xff00ff00};
  nvtxPayloadSchemaEntry_t point[] = {{.type = TYPE(DOUBLE), .name = "x"}, {.type = TYPE(CHAR), .name = "tag"}};
  nvtxPayloadSchemaEntry_t entries[] = {
      {.flags = NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE, .type = TYPE(CSTRING)},
      {.type = TYPE(INT8), .name = "small"},
      {.flags = NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE,
       .type = add_schema(point, COUNT(point), sizeof(struct point), 0),
       .name = "points",
       .arrayOrUnionDetail = 2},
      {.type = TYPE(CSTRING), .name = "label", .arrayOrUnionDetail = sizeof(shape.label)},
      {.type = TYPE(FLOAT), .name = "ratio"},
      {.type = TYPE(NVTX_REGISTERED_STRING_HANDLE), .name = "registered"},
      {.flags = NVTX_PAYLOAD_ENTRY_FLAG_HIDE, .type = TYPE(INT), .name = "hidden"},
      {.type = TYPE(COLOR_ARGB)},
  };
  nvtxPayloadData_t data = {add_schema(entries, COUNT(entries), sizeof(shape), 0), sizeof(shape), &shape};
  nvtxMarkPayload(domain, &data, 1);

  nvtxPayloadData_t raw = {NVTX_TYPE_PAYLOAD_SCHEMA_RAW, 2, "\x01\xff"};
  nvtxRangeEndPayload(domain, nvtxRangeStartPayload(domain, &data, 1), &raw, 1);
}

int main(void) {
  domain = nvtxDomainCreateA("library");
  collective();
  laid_out();
  return !nvtxDomainIsEnabled(domain);
}
