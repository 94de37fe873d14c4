import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.SplittableRandom;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.KeyValue;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.io.ImmutableBytesWritable;
import org.apache.hadoop.hbase.mapreduce.ResultSerialization;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.SequenceFile.Reader;
import org.apache.hadoop.io.SequenceFile.Writer;
import org.apache.hadoop.io.serializer.WritableSerialization;

/** Part files through Hadoop's and HBase's own classes: {@code print FILE...}, {@code read FILE}, {@code write FILE ROWS}. */
public final class SequenceFiles {
  private static final HexFormat HEX = HexFormat.of();

  private SequenceFiles() {}

  public static void main(String[] arguments) throws IOException {
    var conf = new Configuration();
    conf.setStrings("io.serializations", WritableSerialization.class.getName(), ResultSerialization.class.getName());
    try (var files = new RawLocalFileSystem()) {
      files.initialize(URI.create("file:///"), conf);
      if (arguments[0].equals("write")) {
        write(files, new File(arguments[1]), Integer.parseInt(arguments[2]));
        return;
      }
      for (int index = 1; index < arguments.length; index++) {
        read(files, new File(arguments[index]), arguments[0].equals("print"));
      }
    }
  }

  private static void read(RawLocalFileSystem files, File file, boolean prints) throws IOException {
    var stream = Reader.stream(files.open(new Path(file.toURI())));
    try (var reader = new Reader(files.getConf(), stream, Reader.length(file.length()))) {
      long rows = 0;
      for (Object key; (key = reader.next((Object) null)) != null; rows++) {
        Cell[] cells = ((Result) reader.getCurrentValue((Object) null)).rawCells();
        for (int index = 0; prints && index < cells.length; index++) {
          Cell cell = cells[index];
          System.out.printf("[\"%s\",\"%s\",\"%s\",%d,\"%s\",\"%s\"]%n",
              HEX.formatHex(((ImmutableBytesWritable) key).copyBytes()),
              new String(CellUtil.cloneFamily(cell), StandardCharsets.UTF_8),
              HEX.formatHex(CellUtil.cloneQualifier(cell)), cell.getTimestamp(), cell.getType().name(),
              HEX.formatHex(CellUtil.cloneValue(cell)));
        }
      }
      System.err.println(rows + " rows");
    }
  }

  /** The benchmark's rows: five cells of 100 random hexadecimal digits. */
  private static void write(RawLocalFileSystem files, File file, int rows) throws IOException {
    var random = new SplittableRandom(1);
    byte[] family = {'f'};
    byte[] noise = new byte[50];
    try (var out = files.create(new Path(file.toURI()));
        var writer = SequenceFile.createWriter(files.getConf(), Writer.stream(out),
            Writer.keyClass(ImmutableBytesWritable.class), Writer.valueClass(Result.class),
            Writer.compression(SequenceFile.CompressionType.BLOCK))) {
      for (int row = 0; row < rows; row++) {
        byte[] key = ("row" + (1_000_000_000 + row)).getBytes(StandardCharsets.US_ASCII);
        Cell[] cells = new Cell[5];
        for (int column = 0; column < cells.length; column++) {
          random.nextBytes(noise);
          byte[] value = HEX.formatHex(noise).getBytes(StandardCharsets.US_ASCII);
          cells[column] = new KeyValue(key, family, new byte[] {(byte) ('a' + column)}, 1_600_000_000_000L, value);
        }
        writer.append(new ImmutableBytesWritable(key), Result.create(cells));
      }
    }
    System.err.println(rows + " rows");
  }
}
