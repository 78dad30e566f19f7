import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.UUID;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.postgresql.PGConnection;
import org.postgresql.copy.CopyIn;
import org.postgresql.util.PSQLState;

/** The purpose-built consumers that Counterfoil races. usage: Rivals loop|sink|inbox|bold replace|add */
public final class Rivals {
    private static final int THREADS = 2;
    private static final String REPLACE = " ON CONFLICT (employee_id) DO UPDATE SET (version, days, kind, note) ="
            + " (excluded.version, excluded.days, excluded.kind, excluded.note)";
    private static final String IF_NEWER = " WHERE excluded.version > b.version";
    private static final String ADD = " ON CONFLICT (employee_id) DO UPDATE"
            + " SET days = b.days + excluded.days, version = greatest(b.version, excluded.version)";
    private static final byte[] COPY_SIGNATURE = "PGCOPY\n\u00ff\r\n\0".getBytes(StandardCharsets.ISO_8859_1);
    private static final ObjectReader JSON = new ObjectMapper().readerFor(Change.class);

    @JsonIgnoreProperties(ignoreUnknown = true)
    record Change(
            @JsonProperty("event_id") UUID id,
            @JsonProperty("employee_id") long key,
            long version,
            double days,
            String kind,
            String note) {}

    private final Connection database;

    private Rivals() throws SQLException {
        database = DriverManager.getConnection(System.getenv("RACE_JDBC_URL"));
        database.setAutoCommit(false);
    }

    public static void main(String[] arguments) {
        for (int thread = 0; thread < THREADS; thread++) {
            new Thread(() -> {
                try {
                    new Rivals().run(arguments[0], arguments[1].equals("add"));
                } catch (IOException | SQLException | RuntimeException error) {
                    error.printStackTrace();
                    Runtime.getRuntime().halt(1);
                }
            }).start();
        }
    }

    private void run(String style, boolean adds) throws IOException, SQLException {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", System.getenv("RACE_BROKERS"));
        settings.put("group.id", System.getenv("RACE_TOPIC"));
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", "false");
        settings.put("max.poll.records", "20000");
        settings.put("max.partition.fetch.bytes", String.valueOf(16 * 1024 * 1024));
        // Both threads must own partitions before the warm-up ends.
        settings.put("heartbeat.interval.ms", "200");
        try (var kafka = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            kafka.subscribe(Set.of(System.getenv("RACE_TOPIC")));
            while (true) {
                List<Change> changes = new ArrayList<>();
                for (ConsumerRecord<byte[], byte[]> fetched : kafka.poll(Duration.ofSeconds(1))) {
                    changes.add(JSON.readValue(fetched.value()));
                }
                if (!changes.isEmpty()) {
                    apply(style, adds, changes);
                    kafka.commitAsync();
                }
            }
        }
    }

    private void apply(String style, boolean adds, List<Change> changes) throws SQLException {
        switch (style) {
            case "loop" -> commitEach(changes, adds ? ADD : REPLACE + IF_NEWER);
            case "sink" -> commitRows(changes, false);
            case "inbox" -> commitRows(insertReceipts(changes), true);
            case "bold" -> commitRows(copyReceipts(changes), true);
            default -> throw new IllegalArgumentException(style);
        }
    }

    private void commitEach(List<Change> changes, String onConflict) throws SQLException {
        try (PreparedStatement receipt = database.prepareStatement("INSERT INTO receipt VALUES (?) ON CONFLICT DO NOTHING");
                PreparedStatement row = database.prepareStatement("INSERT INTO balance AS b VALUES (?, ?, ?, ?, ?)" + onConflict)) {
            for (Change change : changes) {
                if (execute(receipt, change.id()) > 0) {
                    execute(row, change.key(), change.version(), change.days(), change.kind(), change.note());
                }
                database.commit();
            }
        }
    }

    /** Returns the changes that had no receipt. */
    private List<Change> insertReceipts(List<Change> changes) throws SQLException {
        Set<UUID> inserted = new HashSet<>(2 * changes.size());
        String sql = "INSERT INTO receipt SELECT unnest(?) ON CONFLICT DO NOTHING RETURNING id";
        try (PreparedStatement insert = database.prepareStatement(sql)) {
            insert.setArray(1, database.createArrayOf("uuid", sortedIds(changes)));
            ResultSet ids = insert.executeQuery();
            while (ids.next()) {
                inserted.add((UUID) ids.getObject(1));
            }
        }
        changes.removeIf(change -> !inserted.remove(change.id()));
        return changes;
    }

    /** The same, but it first tries a COPY, which any duplicate fails. */
    private List<Change> copyReceipts(List<Change> changes) throws SQLException {
        ByteBuffer data = ByteBuffer.allocate(32 + 22 * changes.size());
        data.put(COPY_SIGNATURE).putInt(0).putInt(0);
        for (UUID id : sortedIds(changes)) {
            data.putShort((short) 1).putInt(16).putLong(id.getMostSignificantBits()).putLong(id.getLeastSignificantBits());
        }
        data.putShort((short) -1);
        try {
            CopyIn copy = database.unwrap(PGConnection.class).getCopyAPI().copyIn("COPY receipt (id) FROM STDIN BINARY");
            copy.writeToCopy(data.array(), 0, data.position());
            copy.endCopy();
            return changes;
        } catch (SQLException error) {
            if (!PSQLState.UNIQUE_VIOLATION.getState().equals(error.getSQLState())) {
                throw error;
            }
            database.rollback();
            return insertReceipts(changes);
        }
    }

    /** Writes one version of each key: the newest if guarded, and else the last to arrive. */
    private void commitRows(List<Change> changes, boolean guarded) throws SQLException {
        Map<Long, Change> byKey = new HashMap<>(2 * changes.size());
        for (Change change : changes) {
            byKey.merge(change.key(), change, (kept, next) -> guarded && next.version() < kept.version() ? kept : next);
        }
        List<Change> rows = new ArrayList<>(byKey.values());
        rows.sort(Comparator.comparingLong(Change::key));
        long[] keys = new long[rows.size()];
        long[] versions = new long[rows.size()];
        double[] days = new double[rows.size()];
        String[] kinds = new String[rows.size()];
        String[] notes = new String[rows.size()];
        for (int index = 0; index < rows.size(); index++) {
            Change row = rows.get(index);
            keys[index] = row.key();
            versions[index] = row.version();
            days[index] = row.days();
            kinds[index] = row.kind();
            notes[index] = row.note();
        }
        String sql = "INSERT INTO balance AS b SELECT * FROM unnest(?, ?, ?, ?, ?)" + REPLACE + (guarded ? IF_NEWER : "");
        try (PreparedStatement upsert = database.prepareStatement(sql)) {
            execute(upsert, keys, versions, days, kinds, notes);
        }
        database.commit();
    }

    private static UUID[] sortedIds(List<Change> changes) {
        UUID[] ids = changes.stream().map(Change::id).toArray(UUID[]::new);
        Arrays.sort(ids);
        return ids;
    }

    private static int execute(PreparedStatement statement, Object... parameters) throws SQLException {
        for (int index = 0; index < parameters.length; index++) {
            statement.setObject(index + 1, parameters[index]);
        }
        return statement.executeUpdate();
    }
}
