import java.util.Map;
import org.apache.kafka.common.errors.InvalidRequestException;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Holds topics named cloud* to the limits of a basic Confluent Cloud cluster, and refuses those named odd*. */
public class TopicPolicy implements CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        if (topic.topic().startsWith("odd")) {
            throw new InvalidRequestException("Topics are made in the portal.");
        }
        if (topic.topic().startsWith("cloud")) {
            within(topic, "max.message.bytes", 0, 8L << 20);
            within(topic, "segment.bytes", 50L << 20, 1L << 30);
            within(topic, "segment.ms", 4 * 3_600_000L, Long.MAX_VALUE);
            within(topic, "delete.retention.ms", 0, 60_566_400_000L);
        }
    }

    private static void within(RequestMetadata topic, String name, long least, long most) {
        String value = topic.configs().get(name);
        if (value != null && (Long.parseLong(value) < least || Long.parseLong(value) > most)) {
            throw new PolicyViolationException("Config property '" + name + "' may not be " + value + ".");
        }
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
